from dataclasses import replace

import diptest
import numpy as np
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse.csgraph import connected_components
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import simulated, views_of

from mucluster._cluster._classify import Classifier
from mucluster._cluster._embedder import Refinement
from mucluster._cluster._graph import build_graph
from mucluster._cluster._hierarchy import Hierarchy
from mucluster._cluster._leaves import move_cells
from mucluster._cluster._lineages import link_types
from mucluster._cluster._pairs import PairScores
from mucluster._cluster._scores import Cluster, dip_p_value, discriminant, project
from mucluster._cluster._search import Search
from mucluster._cluster._settings import HierarchySettings
from mucluster._cluster._sparse import SparseFeatures
from mucluster._cluster._split import Evidence, is_flat, overlap_margin, true_overlap
from mucluster._cluster._tester import Measurements
from mucluster._cluster._tester import Tester as PairTester
from mucluster._cluster._tree import Tree, split_until
from mucluster._cluster._valley import valley
from mucluster._math._backend import host
from mucluster._space._joint import JointSpace
from mucluster._space._noise import counting_noise
from mucluster.metrics import ari


def test_the_papers_score_is_the_dip_test_on_the_line_through_the_centres():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 1, (120, 4)), rng.normal(1.4, 1, (90, 4))
    centres = [x[np.argmin(np.linalg.norm(x - x.mean(0), axis=1))] for x in (a, b)]
    expected = diptest.diptest(np.vstack([a, b]) @ (centres[0] - centres[1]))[1]
    assert 0 < expected < 1
    assert dip_p_value(*project(Cluster(a), Cluster(b), "dip")) == pytest.approx(expected)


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
    expected = model.coef_[0] / (model.coef_[0] @ (model.means_[1] - model.means_[0]))
    np.testing.assert_allclose(discriminant(Cluster(x[:200]), Cluster(x[200:])), expected, atol=1e-6)


def test_no_valley_opens_between_random_halves_of_many_columns():
    rng = np.random.default_rng(0)
    pairs = [[Cluster(rng.normal(size=(20, 200))) for _ in range(2)] for _ in range(40)]
    assert np.mean([Evidence.measure(*project(a, b, "evidence")).kind != "none" for a, b in pairs]) <= 0.05
    seen = [valley(a.points @ discriminant(a, b), b.points @ discriminant(a, b)) for a, b in pairs]
    assert np.mean([found.significance > 2.5 for found in seen]) > 0.5


def test_counting_noise_is_that_between_two_draws_of_the_same_cells(backend):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(4, 1, (3, 12))[rng.integers(3, size=1000)] * rng.lognormal(0, 0.3, (1000, 12))
    draws = [views_of(AnnData(rng.poisson(rates).astype("f4"))) for _ in range(2)]
    space, cells = JointSpace.fit(draws[0], backend)
    expected = float((cells.joint - space.transform(draws[1], backend).joint).square().mean()) / 2
    assert np.square(counting_noise(cells, np.arange(1000), backend)).mean() == pytest.approx(expected, rel=0.15)


def test_overlap_that_is_counting_noise_is_forgiven():
    assert overlap_margin(true_overlap(0.05, 1000, noise=0)) == pytest.approx(0)
    assert overlap_margin(true_overlap(0.1, 1000, noise=0)) < 0 < overlap_margin(true_overlap(0.1, 1000, noise=0.8))


@pytest.mark.slow
@pytest.mark.parametrize("n_cells", [60, 150, 400, 1500])
def test_one_population_is_seldom_split(fit, tool, n_cells):
    populations = [simulated(n_cells, n_types=1, rng=seed) for seed in range(20)]
    assert sum(fit(mdata).nunique() * mdata.obs[f"{tool}_fine"].nunique() > 1 for mdata in populations) <= 1


@pytest.mark.parametrize("shape", [stats.norm(), stats.uniform(), stats.gamma(2)])
def test_one_hump_does_not_sag(shape):
    values = np.sort(shape.rvs(5000, random_state=0))
    assert valley(values[:3500], values[3500:]).significance < 2


def test_a_shoulder_sags_though_it_has_no_dip():
    rng = np.random.default_rng(0)
    values = np.sort(np.r_[rng.normal(0, 1, 5000), rng.normal(3.3, 1, 500)])
    left, right = values[values < 2.3], values[values >= 2.3]
    assert dip_p_value(left, right) > 0.05
    assert valley(left, right).significance > 2.5


@pytest.mark.parametrize("n_cells", [60, 300, 3000])
@pytest.mark.parametrize("shape", [stats.norm(), stats.uniform(), stats.expon(), stats.t(3), stats.lognorm(0.7)])
def test_the_error_rate_holds_wherever_one_population_is_cut(shape, n_cells):
    rng = np.random.default_rng(0)
    samples = np.sort(shape.rvs((300, n_cells), random_state=rng))
    cuts = (n_cells * rng.uniform(0.1, 0.95, 300)).astype(int)
    found = [Evidence.measure(values[:cut], values[cut:]) for values, cut in zip(samples, cuts, strict=True)]
    assert np.mean([evidence.kind != "none" for evidence in found]) <= 0.05
    assert np.mean([evidence.kind == "valley" for evidence in found]) <= 0.01


@pytest.mark.parametrize(("gap", "kind"), [(1, "none"), (3.5, "graded"), (6, "valley")])
def test_the_gap_between_two_gaussians_decides_the_kind(gap, kind):
    values = np.random.default_rng(0).normal([[0], [gap]], 1, (2, 1000)).ravel()
    assert Evidence.measure(values[values < gap / 2], values[values >= gap / 2]).kind == kind


def test_an_even_spread_is_flat_and_a_gaussian_is_not():
    rng = np.random.default_rng(0)
    assert is_flat(rng.uniform(0, 1, 100), rng.uniform(1, 2, 100))
    assert not is_flat(*rng.normal(size=(2, 100)))


SETTINGS = HierarchySettings(
    n_clusters=None,
    n_neighbors=20,
    resolution=3,
    flavor="igraph",
    merge_rule="evidence",
    merge_threshold=0.5,
    look_again=True,
    max_cells=1000,
    min_clusters=1,
    patience=1,
    assignment="student",
)


class Identity:
    """An embedder that learns nothing, but may move cells."""

    uses_learned_weights = True
    holds_clusters = False

    def __init__(self, relabel=lambda labels: None):
        self.relabel = relabel
        self.seen = []

    def fit(self, cells, backend):
        self.points = cells.joint
        return self.points

    def refine(self, clusters):
        self.seen.append(len(clusters.scores))
        return Refinement(self.points, self.relabel(clusters.labels) if clusters.are_settled else None)

    def transform(self, cells, backend):
        return cells.joint


def blobs(backend, distance=9):
    truth = np.repeat([0, 1, 2], [500, 300, 100])
    adata = AnnData(backend.rng.normal(size=(900, 10)) + distance * np.eye(3, 10)[truth])
    adata.obs_names = [f"c{i:03d}" for i in range(900)]
    return JointSpace.fit(views_of(adata), backend)[1], truth


@pytest.mark.parametrize("flavor", ["igraph", "leidenalg"])
@pytest.mark.parametrize(("rule", "threshold"), [("evidence", 0.5), ("dip", 0.05)])
def test_micro_clusters_merge_into_the_blobs_with_any_embedder(backend, flavor, rule, threshold):
    cells, truth = blobs(backend)
    embedder = Identity()
    settings = replace(SETTINGS, flavor=flavor, merge_rule=rule, merge_threshold=threshold, patience=2)
    hierarchy, placement = Hierarchy.fit(cells, np.arange(900), embedder, settings, backend)
    assert hierarchy.tree.n_leaves > 6
    assert hierarchy.tree.n_roots == 1
    assert embedder.seen[-2:] == [3, 3]
    assert (len(set(embedder.seen)) > 3) == (rule == "evidence")  # Which merges a few pairs at a time.
    assert ari(truth, placement.clusters) == 1
    np.testing.assert_array_equal(hierarchy.place(cells, embedder, backend).leaves, placement.leaves)


def test_pairs_are_judged_on_the_cells_that_they_have_after_a_move(backend):
    def shuffle_two_clusters(labels):
        return np.where(labels == labels[-1], labels, backend.rng.choice(labels[:800], 900))

    cells, _ = blobs(backend)
    embedder = Identity(shuffle_two_clusters)
    search = Search(cells, None, embedder, SETTINGS, backend)
    search.run()
    assert embedder.seen[-2:] == [3, 2]


@pytest.mark.parametrize("rule", ["evidence", "dip"])
def test_scores_after_joining_equal_those_of_the_joined_partition(backend, rule):
    cells, truth = blobs(backend, distance=4)
    points = host(cells.joint)
    graph = build_graph(cells.joint, 20, backend).connectivities
    assert abs(graph - graph.T).max() == 0
    measurements = Measurements(
        np.arange(900),
        np.random.default_rng(0).normal(0, 0.1, points.shape),
        [],
        points,
        [10],
        SparseFeatures.of(cells),
    )
    finer = np.where(np.arange(900) < 500, truth, truth + 1) + (np.arange(900) < 250)
    pairs = PairScores(PairTester(points, graph, finer, rule, measurements), np.arange(4), np.full(4, -1))
    pairs.join(0, 1)
    expected = PairScores(PairTester(points, graph, truth, rule, measurements), np.arange(3), np.full(3, -1))
    np.testing.assert_allclose(pairs.matrix(), expected.matrix(), atol=1e-4)


def test_no_move_empties_a_leaf():
    points = np.random.default_rng(0).normal(size=(90, 3))
    leaves = move_cells(points, np.arange(90) % 3, np.arange(3), np.zeros(90, int))
    assert np.bincount(leaves).tolist() == [86, 2, 2]


def test_the_classifier_is_a_student_t_mixture(backend):
    points, labels = backend.normal(200, 3), np.arange(200) % 3
    model = Classifier.fit(points + backend.tensor(labels[:, None]), labels, "student", backend)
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


def test_lineages_end_at_the_widest_gap_and_doublets_join_first():
    rng = np.random.default_rng(0)
    lineages = np.repeat(np.arange(3), 3)
    centres = 10 * np.eye(3, 20)[lineages] + rng.normal(size=(9, 20))
    centres = np.vstack([centres, 0.6 * centres[0] + 0.4 * centres[3]])
    links = link_types(centres, np.r_[np.full(9, 1000), 20], np.full(10, -1), [20], np.ones(1))
    assert [link.are_kin for link in links] == [True] * 7 + [False] * 2
    tree = Tree.unmerged(10)
    for link in links:
        tree = tree.with_merge(link.a, link.b, 0)
    assert tree.cut(3).tolist() == [*lineages, 0]


@pytest.mark.parametrize("n_islands", [1, 7])
def test_islands_are_tied_by_one_edge_each(backend, n_islands):
    # Tight handfuls, so that only the later neighbours hold an island together.
    rng = np.random.default_rng(0)
    points = np.repeat(rng.normal(size=(140, 8)), 5, axis=0) + rng.normal(0, 0.001, (700, 8))
    points[:, 0] += 100 * (np.arange(700) * n_islands // 700)
    loose, tied = (build_graph(backend.tensor(points), 20, backend, connect=connect) for connect in (False, True))
    assert connected_components(loose.connectivities)[0] == n_islands
    assert connected_components(tied.connectivities)[0] == 1
    assert (loose.positions != tied.positions).sum() == n_islands - 1
