import diptest
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from mucluster._cluster._classify import Classifier
from mucluster._cluster._graph import build_graph, micro_clusters
from mucluster._cluster._merge import Merger
from mucluster._cluster._scores import Cloud, dip_p_value, project, valley
from mucluster._cluster._tree import split_until
from mucluster._math._backend import host
from mucluster.metrics import ari


def test_the_papers_score_is_the_dip_test_on_the_line_through_the_centres():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 1, (120, 4)), rng.normal(1.4, 1, (90, 4))
    centres = [x[np.argmin(np.linalg.norm(x - x.mean(0), axis=1))] for x in (a, b)]
    expected = diptest.diptest(np.vstack([a, b]) @ (centres[0] - centres[1]))[1]
    assert 0 < expected < 1
    assert dip_p_value(*project(Cloud(a), Cloud(b), "dip")) == pytest.approx(expected)


def test_the_guard_sees_a_small_cluster_beside_a_large_one():
    rng = np.random.default_rng(0)
    large, small = rng.normal(0, 1, 5000), rng.normal(7, 0.5, 20)
    assert diptest.diptest(np.r_[large, small])[1] > 0.5
    expected = diptest.diptest(np.r_[np.sort(large)[-80:], small])[1]
    assert dip_p_value(large, small) == dip_p_value(-small, -large) == pytest.approx(expected)
    assert expected < 0.05


def test_the_discriminant_is_scikit_learns_shrunk_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 5)) @ rng.normal(size=(5, 5)) + np.repeat([0, 2], 200)[:, None]
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3 + 5 / 400).fit(x, np.repeat([0, 1], 200))
    ours = np.concatenate(project(Cloud(x[:200]), Cloud(x[200:]), "evidence"))
    np.testing.assert_allclose(ours, x @ model.coef_[0] / np.linalg.norm(model.coef_), atol=1e-6)


@pytest.mark.parametrize("shape", [stats.norm(), stats.uniform(), stats.gamma(2)])
def test_one_hump_does_not_sag(shape):
    values = np.sort(shape.rvs(5000, random_state=0))
    sag, error = valley(values[:3500], values[3500:])
    assert sag < 2 * error


def test_a_shoulder_sags_though_it_has_no_dip():
    rng = np.random.default_rng(0)
    values = np.sort(np.r_[rng.normal(0, 1, 5000), rng.normal(3.3, 1, 500)])
    left, right = values[values < 2.3], values[values >= 2.3]
    sag, error = valley(left, right)
    assert dip_p_value(left, right) > 0.05
    assert sag > 2 * error


@pytest.mark.parametrize("flavor", ["igraph", "leidenalg"])
@pytest.mark.parametrize(("rule", "threshold"), [("evidence", 0.5), ("dip", 0.05)])
def test_micro_clusters_merge_into_the_blobs(backend, flavor, rule, threshold):
    truth = np.repeat([0, 1, 2], [500, 300, 100])
    points = backend.normal(900, 10) + backend.tensor(9 * np.eye(3, 10)[truth])
    graph = build_graph(points, 20, backend)
    assert abs(graph.connectivities - graph.connectivities.T).max() == 0
    leaves = micro_clusters(graph, 3, flavor, backend)
    merger = Merger(host(points), graph.connectivities, leaves, rule)
    assert merger.merge(threshold, 1) == leaves.max() + 1 - 3 > 3
    assert ari(truth, merger.labels) == 1
    merger.move(np.zeros(900, int))
    assert np.bincount(merger.leaves).min() >= 2


def test_the_classifier_is_a_student_t_mixture(backend):
    points, labels = backend.normal(200, 3), np.arange(200) % 3
    model = Classifier.fit(points + backend.tensor(labels[:, None]), labels, backend)
    whitened = host(points) @ model.whitening
    expected = np.column_stack(
        [
            stats.multivariate_t(centre, spread * np.eye(3), df=5).logpdf(whitened) + prior
            for centre, spread, prior in zip(model.centres, model.spreads, model.log_priors, strict=True)
        ]
    )
    difference = host(model.log_odds(points, backend)) - expected
    np.testing.assert_allclose(difference, difference[0, 0], atol=1e-3)


@given(st.integers(6, 90), st.integers(1, 30), st.booleans())
def test_splitting_gives_exactly_that_many_clusters(n, k, identical):
    k = min(k, n // 3)
    points = np.random.default_rng(n).normal(size=(n, 2)) * (not identical)
    sizes = np.bincount(split_until(points, np.zeros(n, int), k))
    assert len(sizes) == k
    assert sizes.min() >= 2
