import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from mucluster._math._backend import Backend, host
from mucluster._math._kmeans import kmeans
from mucluster._math._linear import Operator, column_moments, count_detected, principal_axes, stack, take_columns
from mucluster._math._neighbors import jaccard, nearest, neighbors
from mucluster._math._sample import sample_by_group


@given(st.integers(1, 1500), st.integers(1, 12), st.integers(1, 25), st.integers(0, 99))
def test_nearest_is_exact(n, d, k, seed):
    rng, k = np.random.default_rng(seed), min(k, n)
    points, queries = rng.normal(50, 1, (n, d)), rng.normal(50, 1, (40, d))
    distances, positions = nearest(*map(Backend.create().tensor, (queries, points)), k)
    exact = cdist(queries, points)
    np.testing.assert_allclose(distances, np.sort(exact)[:, :k], atol=5e-3)
    np.testing.assert_allclose(np.take_along_axis(exact, host(positions), 1), distances, atol=5e-3)


def test_approximate_search_finds_most_neighbours(backend):
    rng = np.random.default_rng(0)
    points = rng.normal(0, 3, (10, 20))[rng.integers(10, size=30_000)] + rng.normal(size=(30_000, 20))
    found = host(neighbors(backend.tensor(points), 15, backend)[1])
    exact = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(points[:500], return_distance=False)
    assert np.mean([len(set(a) & set(b)) for a, b in zip(found, exact, strict=False)]) > 0.95 * 15


@pytest.mark.parametrize("n", [100, 13_000])
def test_a_point_comes_first_among_its_twins(backend, n):
    points = np.repeat(np.eye(2), n // 2, axis=0)
    found = host(neighbors(backend.tensor(points), 10, backend)[1])
    assert (found[:, 0] == np.arange(n)).all()
    assert all(len(set(row)) == 10 for row in found)
    assert (points[found] == points[:, None]).all()


def test_jaccard_equals_set_arithmetic(backend):
    found = neighbors(backend.normal(700, 3), 12, backend)[1]
    sets = [set(row) for row in host(found)]
    naive = [[len(sets[i] & sets[j]) / len(sets[i] | sets[j]) for j in row] for i, row in enumerate(host(found))]
    np.testing.assert_allclose(host(jaccard(found)), naive, rtol=1e-6)


def test_sparse_products_and_moments_equal_dense(backend):
    x = sparse.random(60, 40, 0.05, "csr", np.float32, random_state=0)
    right, left = backend.normal(40, 3), backend.normal(60, 3)
    np.testing.assert_allclose(host(Operator(x, backend) @ right), x @ host(right), atol=1e-5)
    np.testing.assert_allclose(host(Operator(x, backend).T @ left), x.T @ host(left), atol=1e-5)
    np.testing.assert_allclose(column_moments(x), [x.toarray().mean(0), x.toarray().var(0)], atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("p", [12, 300])
def test_principal_axes_equal_scikit_learn(backend, form, p):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(400, 4)) * [8, 6, 4, 2] @ rng.normal(size=(4, p)) + rng.normal(3, 1, (400, p))).astype("f4")
    axes, variances = map(host, principal_axes(form(x), x.mean(0), 4, backend))
    expected = PCA(4, svd_solver="full").fit(x.astype(float))
    np.testing.assert_allclose(np.abs(expected.components_ @ axes), np.eye(4), atol=2e-3)
    np.testing.assert_allclose(variances, expected.explained_variance_ * 399 / 400, rtol=1e-3)


def test_kmeans_equals_scikit_learn(backend):
    points = backend.normal(300, 4)
    expected = KMeans(5, init=host(points[:5]), n_init=1, tol=0).fit(host(points))
    centres, labels = kmeans(points, points[:5], n_iter=300)
    np.testing.assert_allclose(host(centres), expected.cluster_centers_, atol=1e-4)
    assert (host(labels) == expected.labels_).all()


def test_each_group_is_sampled_up_to_its_limit(backend):
    groups = backend.rng.permutation(np.repeat([-1, 0, 1, 3], [50, 100, 5, 40]))
    drawn = sample_by_group(groups, 10, backend)
    assert np.bincount(groups[drawn]).tolist() == [10, 5, 0, 10]
    assert (np.diff(drawn) > 0).all()
    assert np.bincount(groups[sample_by_group(groups, np.array([1, 2, 3, 4]), backend)]).tolist() == [1, 2, 0, 4]


@given(st.integers(0, 99), st.floats(0, 1))
def test_columns_and_stacks_equal_scipys(seed, share):
    x = sparse.random(30, 40, 0.1, "csr", np.float32, random_state=seed)
    columns = np.flatnonzero(np.random.default_rng(seed).random(40) < share)
    np.testing.assert_array_equal(take_columns(x, columns).toarray(), x.toarray()[:, columns])
    np.testing.assert_array_equal(stack([x[:7], x[7:7], x[7:]]).toarray(), x.toarray())


def test_of_equal_distances_the_first_is_nearest(backend):
    points = backend.tensor(np.tile([[1, 0], [-1, 0], [0, 2], [0, -2]], (10, 1)))
    assert host(nearest(backend.zeros(1, 2), points, 5)[1]).tolist() == [[0, 1, 4, 5, 8]]


@pytest.mark.filterwarnings("error")
def test_read_only_blocks_are_read_without_a_warning():
    x = sparse.random(30, 40, 0.1, "csr", np.float32, random_state=0)
    for array in (x.data, x.indices, x.indptr):
        array.flags.writeable = False
    np.testing.assert_array_equal(count_detected(x), x.getnnz(0))
    np.testing.assert_array_equal(take_columns(x, np.arange(5)).toarray(), x.toarray()[:, :5])
    backend = Backend.create()
    np.testing.assert_array_equal(host(Operator(x, backend) @ backend.identity(40)), x.toarray())
