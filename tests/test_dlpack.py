"""Arrays of other libraries."""

import numpy as np
import pytest
from samples import blobs, same_partition

from gpuclust import FLINCA, FruitFlyKMeans

X, TRUTH = blobs()


class Bare:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_alone_is_enough_and_gives_numpy_results():
    labels = FLINCA().fit_predict(Bare(X), sample_weight=Bare(np.ones(len(X))))
    assert type(labels) is np.ndarray
    assert same_partition(labels, TRUTH)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_tensors_give_tensors(request, device, dtype):
    torch = pytest.importorskip("torch")
    if device == "cuda":
        request.getfixturevalue("real_gpu")
    columns = torch.tensor(X.T, dtype=getattr(torch, dtype), device=device, requires_grad=True)
    model = FruitFlyKMeans(3, random_state=0)
    labels, distances = model.fit_predict(columns.T), model.transform(columns.T)
    assert model.backend_ == {"cpu": "numpy", "cuda": "cupy"}[device]
    assert labels.device == distances.device == columns.device
    assert torch.equal(distances.argmin(1).int(), labels)
    assert same_partition(labels.cpu().numpy(), TRUTH)
    with pytest.raises(TypeError, match="sparse"):
        model.predict(columns.T.float().to_sparse())
