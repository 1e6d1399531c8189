from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuclust.metrics import matched_accuracy


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_matched_accuracy_is_that_of_the_best_renaming(pairs):
    best = max(
        sum(known == renamed[found] for known, found in pairs) for renamed in permutations(range(4))
    )
    assert matched_accuracy(*zip(*pairs, strict=True)) == pytest.approx(best / len(pairs))


def test_unmatched_clusters_count_as_wrong():
    assert matched_accuracy(["a", "a", "a", "b"], [5, 5, 6, 7]) == 0.75


@pytest.mark.parametrize("pair", [([], []), ([1, 2], [1]), ([[1]], [[1]])])
def test_labels_of_the_wrong_shape_are_refused(pair):
    with pytest.raises(ValueError, match="non-empty vectors of one length"):
        matched_accuracy(*pair)
