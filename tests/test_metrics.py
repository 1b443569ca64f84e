import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import mucluster as mc


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=40))
def test_against_scikit_learn_and_brute_force(pairs):
    truth, labels = np.array(pairs).T
    assert mc.metrics.ari(truth, labels) == pytest.approx(metrics.adjusted_rand_score(truth, labels))
    assert mc.metrics.nmi(truth, labels) == pytest.approx(metrics.normalized_mutual_info_score(truth, labels))
    assert mc.metrics.ami(truth, labels) == pytest.approx(metrics.adjusted_mutual_info_score(truth, labels), abs=1e-9)
    best = max(np.mean(np.array(order)[labels] == truth) for order in itertools.permutations(range(4)))
    assert mc.metrics.accuracy(truth, labels) == pytest.approx(best)
    commonest = sum(np.bincount(truth[labels == label]).max() for label in set(labels))
    assert mc.metrics.purity(truth, labels) == pytest.approx(commonest / len(truth))
    f1 = [max(metrics.f1_score(truth == t, labels == label) for label in set(labels)) for t in set(truth)]
    assert mc.metrics.type_f1(truth, labels, min_cells=1) == pytest.approx(np.mean(f1))


def test_series_are_aligned_and_missing_labels_skipped():
    truth = pd.Series(["a", "a", "b", "b", None], list("vwxyz"))
    assert mc.metrics.ari(truth, pd.Series([1, 2, 1, 2, 2], list("vxwyz"))) == 1
    with pytest.raises(ValueError, match="different lengths"):
        mc.metrics.ari([1, 2], [1])
