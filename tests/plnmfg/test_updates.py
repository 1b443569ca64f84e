"""The objective and each update of PLNMFG against naive, dense, float64 versions."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from mucluster._math._backend import Backend, host
from mucluster._plnmfg import _start
from mucluster._plnmfg._data import Data
from mucluster._plnmfg._pseudo_labels import pseudo_labels
from mucluster._plnmfg._settings import PlnmfgSettings
from mucluster._plnmfg._solve import Factorisation
from mucluster._plnmfg._updates import descend, modality_weights, multiplicative_step
from mucluster._space._cells import Features

N, K, C = 300, 5, 3
SETTINGS = PlnmfgSettings(
    n_factors=K,
    start="merged",
    background=False,
    impute=True,
    imputation_penalty=0.3,
    pseudo_label_weight=0.2,
    adaptive_weights=True,
    weight_priors=True,
    weight_exponent=5,
    centroid_weight=0.3,
    graph_weight=0.4,
    binary_graph=False,
    max_iter=100,
    tol=1e-3,
)


def problem(backend, settings=SETTINGS, form=sparse.csr_matrix, batch=False, priors=(0.7, 0.3)):
    """Return a factorisation of a count modality and a signed one, and their dense matrices."""
    rng = backend.rng
    labels = np.arange(N) % C
    counts = np.log1p(rng.poisson(rng.gamma(0.5, 2, (C, 40))[labels])).astype("f4")
    signed = (rng.normal(size=(C, 6))[labels] + rng.normal(0, 0.5, (N, 6))).astype("f4")
    depth, shifts, axes = rng.lognormal(0, 0.4, N), rng.normal(0, 0.2 * batch, (N, 2)), rng.normal(0, 0.3, (40, 2))
    everyone = np.ones(N, bool)
    penalty = settings.imputation_penalty if settings.impute else None
    data = [
        Data(
            Features(form(counts.copy()), everyone, depth, backend.tensor(shifts), backend.tensor(axes)),
            penalty,
            backend,
        ),
        Data(Features(signed.copy(), everyone, depth, backend.normal(N, 0), backend.normal(6, 0)), penalty, backend),
    ]
    graph = sparse.random(N, N, 0.02, "csr", np.float32, random_state=rng.integers(99))
    laplacian = _start.make_laplacian(graph + graph.T, C, backend, binary=settings.binary_graph)
    y = [pseudo_labels(backend.tensor(x), C, np.full(N, -1), backend) for x in (counts, signed)]
    v = _start.start_factors(signed, labels, K, backend, background=settings.background)
    u = [_start.start_loadings(x, v, background=settings.background) for x in data]
    g = _start.start_memberships(labels, backend)
    scale = np.sqrt(N / np.sum(counts.astype(float) ** 2))
    eta = settings.imputation_penalty * scale * np.sqrt(np.mean(counts[counts > 0] ** 2))
    naive = SimpleNamespace(
        x=[(counts + shifts @ axes.T).T * scale, signed.T * np.sqrt(N / np.sum(signed**2))],
        zeros=counts.T == 0,
        cost=eta * depth / np.median(depth),
        a=laplacian.adjacency.block.toarray().astype(float),
    )
    return Factorisation(data, y, np.array(priors), laplacian, u, v, g, settings), naive


def state(fit):
    def get(x):
        return host(x).astype(float)

    return (
        [get(u).T for u in fit.u],
        [get(q).T for q in fit.q],
        [get(y) for y in fit.y],
        get(fit.v),
        get(fit.c),
        get(fit.g),
    )


def imputation(naive, u, v):
    return [np.maximum(u[0] @ v - naive.x[0] - naive.cost / 2, 0) * naive.zeros, np.zeros_like(naive.x[1])]


def brackets(fit, naive):
    u, q, y, v, _, _ = state(fit)
    s = imputation(naive, u, v)
    return np.array(
        [
            np.sum((naive.x[i] + s[i] - u[i] @ v) ** 2)
            + np.sum(naive.cost * s[i])
            + 0.2 * np.sum((y[i] - q[i] @ v) ** 2)
            for i in range(2)
        ]
    )


def hals(w, gram, cross, sweeps):
    w = w.copy()
    for _ in range(sweeps):
        for r in range(len(w)):
            w[r] = np.maximum(w[r] + (cross[r] - gram[r] @ w) / gram[r, r], 0)
    return w


@pytest.fixture(params=[False, True], ids=["plain", "batch-corrected"])
def advanced(request, backend):
    fit, naive = problem(backend, replace(SETTINGS, max_iter=2, tol=0), batch=request.param)
    fit.run(lambda: None)
    return fit, naive


def test_objective(advanced):
    fit, naive = advanced
    u, _, _, v, c, g = state(fit)
    assert (imputation(naive, u, v)[0] > 0).mean() > 0.02
    laplacian = np.diag(naive.a.sum(1)) - naive.a
    expected = np.sum(fit.priors * (fit.a / fit.priors) ** 5 * (N + brackets(fit, naive))) - N
    expected += 0.3 * np.sum((v - c @ g) ** 2) + 0.4 * np.trace(g @ laplacian @ g.T) + 1e-4 * np.sum(v**2)
    assert fit.objective[-1] == pytest.approx(expected, rel=1e-4)


def test_without_priors_the_objective_and_the_weights_are_the_papers(backend):
    settings = replace(SETTINGS, weight_priors=False, binary_graph=True, max_iter=2, tol=0)
    fit, naive = problem(backend, settings, priors=(0.5, 0.5))
    fit.run(lambda: None)
    _, _, _, v, c, g = state(fit)
    errors = brackets(fit, naive)
    a = errors ** (1 / (1 - 5)) / np.sum(errors ** (1 / (1 - 5)))
    laplacian = np.diag((naive.a > 0).sum(1)) - (naive.a > 0)
    expected = 2**4 * a**5 @ errors + 0.3 * np.sum((v - c @ g) ** 2) + 0.4 * np.trace(g @ laplacian @ g.T)
    np.testing.assert_allclose(fit.a, a, rtol=1e-4)
    assert fit.objective[-1] == pytest.approx(expected + 1e-4 * np.sum(v**2), rel=1e-4)


def test_fitted_classes_are_the_largest_rows_of_the_weighted_maps(advanced):
    fit, _ = advanced
    _, q, _, v, _, _ = state(fit)
    fitted = (fit.a[0] * q[0] @ v + fit.a[1] * q[1] @ v)[:2]
    expected = np.where(fitted.sum(0) >= 0.5, fitted.argmax(0), -1)
    assert (fit.fitted_classes(2) == expected).mean() > 0.99
    assert len(set(expected)) > 1


def test_imputation_blocks(advanced):
    fit, naive = advanced
    u, _, _, v, _, _ = state(fit)
    s = np.zeros_like(naive.x[0])
    for cells, features, values in fit.data[0].map_imputed(lambda *block: block, fit.u[0], fit.v):
        assert len(cells) < N
        s[np.ix_(host(features), host(cells))] = host(values)
    np.testing.assert_allclose(s, imputation(naive, u, v)[0], atol=1e-5)


def test_factor_update(advanced):
    fit, naive = advanced
    u, q, y, v, c, g = state(fit)
    s, w = imputation(naive, u, v), fit.weights
    gram = sum(w[i] * (u[i].T @ u[i] + 0.2 * q[i].T @ q[i]) for i in range(2)) + (0.3 + 1e-4) * np.eye(K)
    cross = sum(w[i] * (u[i].T @ (naive.x[i] + s[i]) + 0.2 * q[i].T @ y[i]) for i in range(2)) + 0.3 * c @ g
    fit.update_factors()
    np.testing.assert_allclose(host(fit.v), hals(v, gram, cross, 2), atol=1e-4)


def test_loading_and_pseudo_label_updates(advanced):
    fit, naive = advanced
    u, _, y, v, _, _ = state(fit)
    filled = naive.x[0] + imputation(naive, u, v)[0]
    fit.update_loadings()
    np.testing.assert_allclose(host(fit.u[0]), hals(u[0].T, v @ v.T, v @ filled.T, 2), atol=1e-4)
    np.testing.assert_allclose(host(fit.u[1]), np.linalg.lstsq(v.T, naive.x[1].T)[0], atol=1e-3)
    np.testing.assert_allclose(host(fit.q[0]), np.linalg.lstsq(v.T, y[0].T)[0], atol=1e-3)


def test_centroid_and_membership_updates(advanced):
    fit, naive = advanced
    _, _, _, v, c, g = state(fit)

    def step(c):
        return g * (0.3 * c.T @ v + 0.4 * g @ naive.a) / (0.3 * c.T @ c @ g + 0.4 * g * naive.a.sum(1))

    np.testing.assert_allclose(
        host(multiplicative_step(fit.v, fit.c, fit.g, fit.laplacian, 0.3, 0.4)), step(c), rtol=1e-3
    )
    fit.update_clusters()
    c = hals(c.T, g @ g.T, g @ v.T, 1).T
    norms = np.linalg.norm(step(c), axis=1)
    np.testing.assert_allclose(host(fit.g), step(c) / norms[:, None], rtol=1e-3)
    np.testing.assert_allclose(host(fit.c), c * norms, atol=1e-3)


def test_weight_update(advanced):
    fit, naive = advanced
    errors, w = N + brackets(fit, naive), fit.priors
    best = optimize.minimize_scalar(lambda a: w * (np.array([a, 1 - a]) / w) ** 5 @ errors, bounds=(0, 1)).x
    np.testing.assert_allclose(fit.a, [best, 1 - best], atol=1e-4)


def test_equal_priors_give_the_papers_weights():
    errors = np.array([2.0, 5.0, 9.0])
    paper = errors ** (1 / (1 - 3))
    np.testing.assert_allclose(modality_weights(errors, np.full(3, 1 / 3), 3), paper / paper.sum())


def test_descent_reaches_the_non_negative_least_squares_solution(backend):
    a, b = backend.normal(30, 4), backend.normal(30, 6)
    expected = np.array([optimize.nnls(host(a), column)[0] for column in host(b).T]).T
    np.testing.assert_allclose(host(descend(b[:4] * 0, a.T @ a, a.T @ b, 100)), expected, atol=1e-4)


weight = st.sampled_from([0, 0.001, 0.1, 1, 10])


@given(st.integers(0, 999), weight, weight, weight, weight, st.floats(1.2, 8), st.booleans(), st.booleans())
def test_the_objective_never_rises(seed, eta, delta, beta, epsilon, gamma, impute, batch):
    weights = {"pseudo_label_weight": delta, "weight_exponent": gamma, "centroid_weight": beta, "graph_weight": epsilon}
    settings = replace(SETTINGS, impute=impute, imputation_penalty=eta, max_iter=15, tol=0, **weights)
    fit, _ = problem(Backend.create("cpu", seed), settings, batch=batch)
    fit.run(lambda: None)
    objective = np.array(fit.objective)
    assert (np.diff(objective) <= 1e-5 * N).all()
    assert objective[-1] < objective[0]
    assert min(x.min() for x in (fit.u[0], fit.v, fit.c, fit.g)) >= 0


def test_a_rising_objective_has_not_converged(monkeypatch):
    fit, _ = problem(Backend.create(), replace(SETTINGS, max_iter=3, tol=1))
    monkeypatch.setattr(fit, "update_loadings", lambda: fit.u[1].mul_(3))
    assert not fit.run(lambda: None)
    assert (np.diff(fit.objective) > 0).all()


def test_sparse_equals_dense():
    fits = [problem(Backend.create(), form=form)[0] for form in (sparse.csr_matrix, np.array)]
    for fit in fits:
        fit.run(lambda: None)
    np.testing.assert_allclose(fits[0].v, fits[1].v, atol=1e-3)
    np.testing.assert_allclose(fits[0].u[0], fits[1].u[0], atol=1e-3)
