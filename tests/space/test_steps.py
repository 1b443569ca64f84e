import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from muon import prot
from scipy import sparse, stats
from support import clr, dense, log_normalised, scaled, simulated, tfidf, views_of

from mucluster._math._backend import Backend, host
from mucluster._math._sample import sample_with_rare
from mucluster._space._batch import Correction
from mucluster._space._encoding import Encoding, detect_encoding
from mucluster._space._genes import most_variable
from mucluster._space._matrix import Matrix
from mucluster._space._normalise import Normaliser
from mucluster._space._reduce import Reducer
from mucluster._space._reliability import reliability
from mucluster._space._select import select_features
from mucluster._space._thin import halve

COUNTS = Encoding("counts")


@pytest.mark.parametrize(
    ("modality", "transform", "form"),
    [
        ("rna", lambda x: x, "counts"),
        ("rna", log_normalised, "log counts"),
        ("rna", lambda x: log_normalised(x, 500, 2), "log2 counts"),
        ("rna", lambda x: log_normalised(x, 1e6).expm1(), "scaled counts"),
        ("adt", lambda x: clr(x, 0), "CLR by feature"),
    ],
)
def test_counts_are_recovered_exactly(mdata, modality, transform, form):
    counts = mdata[modality].X
    values = Matrix.wrap(transform(counts)).read()
    encoding = detect_encoding(values)
    assert encoding.form == form
    assert (dense(encoding.decode(values)) == dense(counts)).all()
    np.testing.assert_allclose(dense(encoding.encode(counts, values)), dense(values), rtol=1e-4)


def test_values_that_cannot_be_traced_back_are_left_alone(mdata):
    for values, form in [
        (tfidf(mdata["rna"].X), "normalised"),
        (scaled(mdata["rna"].X), "signed"),
        (clr(mdata["adt"].X, 1), "normalised"),
    ]:
        assert detect_encoding(values).form == form
        assert detect_encoding(values).decode(values) is values


def test_log_normalisation_equals_scanpy(mdata):
    expected = mdata["rna"].copy()
    sc.pp.normalize_total(expected)
    sc.pp.log1p(expected)
    values = Normaliser.fit(mdata["rna"].X, "rna", COUNTS)(mdata["rna"].X)[0]
    assert sparse.issparse(values)
    np.testing.assert_allclose(dense(values), dense(expected.X), rtol=1e-5)


def test_clr_equals_muon(mdata):
    expected = AnnData(dense(mdata["adt"].X))
    prot.pp.clr(expected, axis=1)
    np.testing.assert_allclose(Normaliser.fit(mdata["adt"].X, "adt", COUNTS)(mdata["adt"].X)[0], expected.X, rtol=1e-4)


def test_tfidf_equals_its_formula(backend):
    mdata = simulated(modalities=("atac",))
    counts = mdata["atac"].X
    normaliser = select_features(counts, views_of(mdata).modalities["atac"], backend)
    opened = dense(counts)[:, normaliser.features] > 0
    expected = opened / np.sqrt(opened.mean(0) + np.median(opened.mean(0)))
    np.testing.assert_allclose(
        dense(normaliser(counts)[0]), expected / np.linalg.norm(expected, axis=1)[:, None], rtol=1e-4
    )


def test_no_atac_component_follows_depth(backend):
    mdata = simulated(modalities=("atac",))
    scores = Reducer.fit(views_of(mdata).modalities["atac"], backend)[1]
    assert np.abs(np.corrcoef(scores.T, np.log(mdata["atac"].X.getnnz(1)))[-1, :-1]).max() < 0.02


def test_chosen_genes_include_the_markers_that_shallow_cells_hide_from_dispersion(backend):
    rng = np.random.default_rng(0)
    rates = np.tile(rng.lognormal(-3, 1, 8000), (2000, 1))
    rates[:, :200] = 0.1
    rates[:700, :200] *= 3
    counts = sparse.csr_matrix(rng.poisson(rates), dtype="f4")
    modality = views_of(AnnData(counts), modalities={"X": "rna"}).modalities["X"]
    features = select_features(counts, modality, backend).features
    assert len(features) == 1000
    assert np.isin(np.arange(200), features).all()
    logs = np.log1p(counts.toarray())
    assert most_variable(logs.mean(0), logs.var(0), logs.any(0), 1000)[:200].mean() < 0.9


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array])
def test_blocks_cover_the_chosen_rows_and_columns(monkeypatch, form):
    monkeypatch.setattr("mucluster._space._matrix.BLOCK_ENTRIES", 200)
    x = np.random.default_rng(0).poisson(0.5, (90, 20))
    rows, columns = np.r_[0:30, 55, 70:90:3], np.array([7, 2, 11])
    matrix = Matrix.wrap(form(x)).keep_rows(rows).keep_columns(columns)
    assert len(matrix.map(np.shape)) > 3
    assert (dense(matrix.read()) == x[np.ix_(rows, columns)]).all()


def test_explicit_zeros_and_repeated_entries_are_tidied_in_a_copy():
    x = sparse.csr_matrix((np.array([1, 2, 0], "f4"), [1, 1, 0], [0, 3]), (1, 2))
    assert Matrix.wrap(x).read().data.tolist() == [3]
    assert x.data.tolist() == [1, 2, 0]


def test_reliability_tells_structure_from_noise(backend):
    points = host(backend.normal(1000, 12))
    points[:, :4] += 3 * backend.rng.normal(size=(1000, 1))
    shares = host(reliability(backend.tensor(points)))
    assert shares[:4].min() >= 0.5
    assert shares[4:].max() < 0.03


def test_a_sample_keeps_a_rare_group(backend):
    points = backend.normal(100_000, 10)
    points[:30] += 6
    sample = sample_with_rare(points, 2000, backend)
    assert np.isin(np.arange(30), sample).all()
    assert len(sample) < 2100


def test_a_sample_does_not_favour_the_tail_of_a_large_group(backend):
    points = backend.normal(200_000, 10) / 30
    points[30:, :2] += backend.normal(200_000 - 30, 2)
    points[:30, 5] += 4
    sample = sample_with_rare(points, 4000, backend)
    assert np.isin(np.arange(30), sample).all()
    is_far = host(points[:, :2].norm(dim=1)) > 3.5
    assert is_far.sum() > 400
    assert is_far[sample].sum() < 0.15 * is_far.sum()


@pytest.mark.parametrize("n_reads", [1, 5, 32, 33, 400])
def test_halves_are_binomial(n_reads):
    counts = sparse.csr_matrix(np.full((200, 100), n_reads, "f4"))
    first, second = halve(counts, Backend.create())
    assert (first + second != counts).nnz == 0
    assert first.data.all()
    found = np.bincount(dense(first).astype(int).ravel(), minlength=n_reads + 1).cumsum() / counts.nnz
    np.testing.assert_allclose(found, stats.binom.cdf(np.arange(n_reads + 1), n_reads, 0.5), atol=0.012)


def test_batch_correction_moves_unshared_types_with_their_batch(backend):
    types, batches = np.repeat([0, 1, 2, 0, 1, 3], 300), np.repeat([0, 1], 900)
    clean = backend.normal(1800, 10) + backend.tensor(12 * np.eye(4, 10)[types])
    effect = backend.tensor(np.outer(batches, np.full(10, 1.5)))
    reference, points = (clean + effect).split(900)
    correction = Correction.fit(points, reference, backend.identity(10), backend)
    residual = np.vstack([host(reference), host(correction(points, backend))]) - host(clean)
    assert max(np.linalg.norm(residual[types == t].mean(0)) for t in range(4)) < 1.2
