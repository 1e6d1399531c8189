"""Fuzzy c-means where rows times centres exceed 32 bits."""

import numpy as np
from numpy.testing import assert_array_equal

from gpuclust import FireflyFuzzyCMeans


def test_the_last_rows_get_their_nearest_centres():
    centres = 10 * np.indices((40, 25), np.float32).reshape(2, -1).T
    model = FireflyFuzzyCMeans(1000, m=2, max_iter=1, random_state=0).fit(centres)
    assert len(set(model.labels_)) == 1000
    assert_array_equal(model.predict(np.tile(centres + 1, (2200, 1)))[-1000:], model.labels_)
