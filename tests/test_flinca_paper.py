"""The paper variant, against a dense and literal reading of the published steps."""

import numpy as np
import pytest
from samples import blobs, same_partition
from scipy.sparse import csr_array

from gpuclust import FLINCA
from gpuclust.flinca.paper import merge_trees
from gpuclust_backends import reference


def published(X, width, threshold, omega, gap):
    n = len(X)
    r, neighbors = reference.brute_neighbors(X, X, width)
    ratios = np.sort(np.log(r[:, 2] / r[:, 1]))[: int(0.9 * n)]
    expected = -np.log(1 - np.arange(1, len(ratios) + 1) / n)
    dimension = np.linalg.lstsq(ratios[:, None], expected)[0][0]
    k = reference.adaptive_k(r, neighbors, dimension, threshold, 2)
    volumes = omega * r[np.arange(n), k] ** dimension
    brightness = np.log(k / volumes) / np.sqrt((4 * k + 2) / ((k - 1) * k))

    guides, trees, count = {}, np.empty(n, int), 0
    for i in np.argsort(-brightness):
        brighter = [j for j in neighbors[i, 1 : k[i]] if brightness[j] > brightness[i]]
        if brighter:
            guides[i], trees[i] = brighter[0], trees[brighter[0]]
        else:
            trees[i], count = count, count + 1
    contacts = np.zeros((count, count))
    for i in set(range(n)) - set(guides.values()):
        for j in neighbors[i, : k[i]]:
            if trees[i] != trees[j]:
                contacts[trees[i], trees[j]] += 1
                contacts[trees[j], trees[i]] += 1
    return dimension, k, brightness, merge_trees(csr_array(contacts), gap)[trees]


@pytest.mark.parametrize(
    ("width", "threshold", "omega", "gap"),
    [(100, 23.928, 1.0, 10), (12, 23.928, 1.0, 0), (20, 8.0, 3.14, 5)],
)
def test_matches_the_published_steps(width, threshold, omega, gap):
    X = 37 * blobs(200, 2.5)[0]
    dimension, k, brightness, labels = published(X, width, threshold, omega, gap)
    model = FLINCA(
        variant="paper", max_neighbors=width, threshold=threshold, omega=omega, frequency_gap=gap
    ).fit(X)
    assert model.intrinsic_dim_ == pytest.approx(dimension)
    np.testing.assert_array_equal(model.n_neighbors_, k)
    np.testing.assert_allclose(model.brightness_, brightness)
    assert same_partition(model.labels_, labels)


def test_a_later_group_takes_over_a_tree():
    # 0 and 1 link to each other. 2 links to 1, but is too weak a contact for 1 to link back.
    contacts = csr_array(np.array([[0, 50, 0, 0], [50, 0, 3, 0], [0, 3, 0, 0], [0, 0, 0, 0.0]]))
    assert merge_trees(contacts, 10).tolist() == [0, 2, 2, 3]
    assert merge_trees(contacts, 47).tolist() == [0, 0, 0, 3]


def test_a_long_chain_of_trees_does_not_recurse():
    n = 50_000
    chain = csr_array((np.ones(n - 1), (np.arange(n - 1), np.arange(1, n))), (n, n))
    assert not merge_trees(chain + chain.T, 0).any()


def test_rounding_errors_on_a_lattice_give_no_dimension():
    lattice = np.indices((30, 30)).reshape(2, -1).T * 0.1
    assert FLINCA(variant="paper").fit(lattice).intrinsic_dim_ == 1
