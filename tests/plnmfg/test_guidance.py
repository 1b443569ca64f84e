"""The user's labels: how they spread, how they split groups, and what they do to a fit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.cluster import KMeans
from support import finds_types, simulated

import mucluster as mc
from mucluster._cluster._classes import split_by_class
from mucluster._plnmfg._pseudo_labels import spread_classes
from mucluster._plnmfg._start import kmeans_partition


def test_spreading_equals_the_closed_form():
    rng = np.random.default_rng(0)
    graph = sparse.random(200, 200, 0.03, "csr", random_state=0)
    graph = graph + graph.T
    classes = np.where(rng.random(200) < 0.2, rng.integers(3, size=200), -1)
    step = graph.toarray() / graph.toarray().sum(1, keepdims=True)
    ends = np.linalg.solve(np.eye(200) - 0.8 * step, classes[:, None] == np.arange(3))
    spread = spread_classes(classes, graph)
    assert (spread == np.where(classes >= 0, classes, ends.argmax(1))).mean() > 0.98


def test_classes_do_not_spread_into_a_group_that_barely_touches_them():
    graph = sparse.block_diag([np.ones((50, 50))] * 2, "lil")
    graph[0, 50] = graph[50, 0] = 1
    classes = np.where(np.arange(100) < 10, 0, -1)
    assert list(spread_classes(classes, graph.tocsr())) == [0] * 50 + [-1] * 50


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 6))
def test_every_piece_holds_one_class(seed, n_classes, n_groups):
    rng = np.random.default_rng(seed)
    groups = np.arange(150) % n_groups
    classes = rng.integers(n_classes, size=150)
    pieces, piece_classes = split_by_class(rng.normal(size=(150, 2)), groups, classes)
    assert set(pieces) == set(range(len(piece_classes)))
    assert (piece_classes[pieces] == classes).all()


def test_the_kmeans_start_is_as_tight_as_scikit_learns(backend):
    points = backend.rng.normal(size=(400, 4)) + 3 * backend.rng.normal(size=(6, 4))[np.arange(400) % 6]
    labels = kmeans_partition(backend.tensor(points), 6, backend)
    error = sum(points[labels == k].var(0).sum() * (labels == k).sum() for k in range(6))
    assert error < 1.01 * KMeans(6, n_init=10, random_state=0).fit(points).inertia_


def partly_labelled(separation):
    mdata = simulated(1200, separation=separation)
    mdata.obs["mine"] = mdata.obs["cell_type"].where(np.arange(1200) % 3 == 0)
    return mdata


def test_labels_keep_close_types_apart_through_the_pseudo_label_term():
    mdata = partly_labelled(0.25)
    mc.tl.plnmfg(mdata, key_added="plain", pseudo_label_weight=0)
    mc.tl.plnmfg(mdata, key_added="ignored", pseudo_label_weight=0, pseudo_labels="mine")
    mc.tl.plnmfg(mdata, pseudo_labels="mine")
    rest = mdata.obs[mdata.obs["mine"].isna()]
    assert (rest["ignored"] == rest["plain"]).all()
    assert mc.metrics.ari(rest["cell_type"], rest["plnmfg"]) > mc.metrics.ari(rest["cell_type"], rest["plain"]) + 0.1


def test_a_type_without_labels_stays_a_cluster():
    mdata = partly_labelled(1)
    mdata.obs["mine"] = mdata.obs["mine"].where(mdata.obs["cell_type"] != mdata.obs["cell_type"].iloc[0])
    mc.tl.plnmfg(mdata, pseudo_labels="mine")
    assert finds_types(mdata.obs["plnmfg"], mdata)


@pytest.mark.parametrize("n_clusters", [2, 4, 7])
@pytest.mark.parametrize("start", ["merged", "kmeans"])
def test_a_guided_fit_gives_the_number_that_is_asked_for(n_clusters, start):
    mdata = partly_labelled(1)
    mc.tl.plnmfg(mdata, pseudo_labels="mine", n_clusters=n_clusters, start=start)
    assert mdata.obs["plnmfg"].nunique() == n_clusters
    assert mc.tl.cut(mdata, 8, copy=True).obs["plnmfg_8"].nunique() == 8


@pytest.mark.parametrize("n_labelled", [0, 1, 1200])
def test_any_number_of_cells_may_have_a_label(n_labelled):
    mdata = simulated(1200)
    mdata.obs["mine"] = mdata.obs["cell_type"].where(np.arange(1200) < n_labelled)
    mc.tl.plnmfg(mdata, pseudo_labels="mine")
    assert finds_types(mdata.obs["plnmfg"], mdata)


def test_cells_that_the_method_does_not_learn_from_take_a_class_too():
    mdata = partly_labelled(0.25)
    mc.tl.plnmfg(mdata, key_added="plain", max_cells=600)
    mc.tl.plnmfg(mdata, pseudo_labels="mine", max_cells=600)
    truth = mdata.obs["cell_type"]
    assert mc.metrics.ari(truth, mdata.obs["plnmfg"]) > mc.metrics.ari(truth, mdata.obs["plain"]) + 0.1
