import sys
from importlib.util import find_spec

import numpy as np
import pytest
from samples import blobs

from gpuclust import FLINCA


@pytest.mark.skipif(not find_spec("pykeops"), reason="needs the keops extra")
def test_keops_gives_the_exact_result():
    X, _ = blobs(100, 2.0)
    lazy, exact = FLINCA(neighbors="keops").fit(X), FLINCA(neighbors="exact").fit(X)
    np.testing.assert_array_equal(lazy.labels_, exact.labels_)
    np.testing.assert_allclose(lazy.brightness_, exact.brightness_, atol=1e-5)


def test_missing_keops_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pykeops.numpy", None)
    with pytest.raises(ImportError, match='"keops" extra'):
        FLINCA(neighbors="keops").fit(blobs()[0])
