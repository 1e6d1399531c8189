"""`gpuclust doctor`"""

import gpuclust_backends
from gpuclust.cli import main
from gpuclust_backends.agreement import CHECKS


def test_an_unusable_backend_is_explained_and_is_no_failure(monkeypatch, capsys):
    monkeypatch.setattr(gpuclust_backends, "_gpu_backend", lambda _: "Mend it so.")
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("  ok ") == len(CHECKS)
    assert "Mend it so." in printed
    assert "numba 0." in printed


def test_a_wrong_primitive_of_the_standin_fails_its_checks_alone(standin, capsys):
    standin.distances = lambda points, centres: standin.xp.ones((len(points), len(centres)))
    assert main(["doctor"]) == 1
    printed, error = capsys.readouterr()
    assert printed.count("FAILED assignment") == printed.count("FAILED") == 2
    assert printed.count("  ok ") == 2 * len(CHECKS) - 2
    assert "2 of the checks failed" in error
