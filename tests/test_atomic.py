"""A file is either complete or untouched."""

import os

import pytest

from gpuclust.atomic import replacing

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


def test_file_appears_only_at_the_end(tmp_path):
    target = tmp_path / "labels.csv"
    with replacing(str(target)) as temporary:
        temporary.write_text("new")
        assert not target.exists()
        assert temporary.suffix == ".csv"
    assert target.read_text() == "new"
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_failure_keeps_the_old_file(tmp_path, error):
    def write_half():
        with replacing(target) as temporary:
            temporary.write_text("ne")
            raise error

    target = tmp_path / "labels.csv"
    target.write_text("old")
    with pytest.raises(error):
        write_half()
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("name", ["missing/labels.csv", "folder"])
def test_errors_name_the_target(tmp_path, name):
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=name.split("/")[-1]), replacing(tmp_path / name):
        pass
    assert [path.name for path in tmp_path.rglob("*")] == ["folder"]


@posix_only
def test_permissions_and_links_are_those_of_an_ordinary_write(tmp_path):
    plain, target, link = (tmp_path / name for name in ("plain", "target", "link"))
    plain.touch()
    with replacing(target):
        pass
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o600)
    link.symlink_to(target)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o600
