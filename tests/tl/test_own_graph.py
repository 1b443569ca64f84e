"""`neighbors_key`. muon takes minutes to compile its WNN, so that graph is tried in the benchmarks."""

import numpy as np
import pytest
import scanpy as sc
from scipy import sparse
from support import finds_types, join, simulated, snapshot

import mucluster as mc
from mucluster._cluster._graph import by_shared_neighbors, contract


def add_neighbors(adata, **options):
    scratch = adata.copy()
    sc.pp.normalize_total(scratch)
    sc.pp.log1p(scratch)
    adata.obsm["X_pca"] = sc.pp.pca(scratch.X.toarray(), 10)
    sc.pp.neighbors(adata, use_rep="X_pca", **options)


def test_scanpys_graph(fit, tool, mdata):
    add_neighbors(mdata["rna"])
    assert finds_types(fit(mdata, neighbors_key="neighbors"), mdata)
    assert finds_types(fit(mdata["rna"], neighbors_key="neighbors"), mdata)
    add_neighbors(mdata["adt"])
    with pytest.raises(ValueError, match="'rna:neighbors', 'adt:neighbors'"):
        fit(mdata, neighbors_key="neighbors")
    before = mdata["adt"].obsp["connectivities"].copy()
    assert finds_types(fit(mdata, neighbors_key="adt:neighbors"), mdata)
    assert (mdata["adt"].obsp["connectivities"] != before).nnz == 0
    assert mdata.uns[tool]["params"]["neighbors_key"] == "adt:neighbors"
    assert mc.tl.stability(mdata, n_runs=1)["jaccard"].min() > 0.95


def random_graph(groups):
    """Link each cell to random cells of its group."""
    rng = np.random.default_rng(0)
    chances = rng.random((len(groups), len(groups))) * (groups[:, None] == groups)
    return sparse.csr_matrix(chances >= np.sort(chances)[:, [-15]], dtype=np.float32)


@pytest.mark.parametrize("max_cells", [15_000, 200])
def test_the_graph_decides_the_micro_clusters_whatever_the_order_of_the_cells(fit, max_cells, few_searched):
    rna = simulated(1000, n_types=2, modalities=("rna",))
    adt = simulated(1000, n_types=2, modalities=("adt",), rng=1)
    mdata = join(rna=rna["rna"], adt=adt["adt"])[np.random.default_rng(0).permutation(1000)].copy()
    for truth in (rna.obs["cell_type"], adt.obs["cell_type"]):
        mdata.obsp["mine"] = random_graph(truth[mdata.obs_names].cat.codes.to_numpy())
        mdata.uns["mine"] = {"connectivities_key": "mine"}
        labels = fit(mdata, neighbors_key="mine", resolution=0.1, max_cells=max_cells)
        assert mc.metrics.ari(truth, labels) > 0.95


def test_contracting_hands_each_edge_to_the_nearest_kept_cells():
    path = sparse.diags([[9.0, 1, 8, 2, 7]], [1], (6, 6))
    graph = sparse.block_diag([path + path.T, np.zeros((1, 1))], "csr")
    assert contract(graph, np.array([0, 3, 5])).toarray().tolist() == [[0, 1, 0], [1, 0, 2], [0, 2, 0]]


def test_cells_without_neighbours_are_labelled_too(fit, mdata):
    graph = random_graph(mdata.obs["cell_type"].cat.codes.to_numpy()).tolil()
    graph[:30] = graph[:, :30] = 0
    mdata.obsp["mine"] = graph.tocsr()
    mdata.uns["mine"] = {"connectivities_key": "mine"}
    assert finds_types(fit(mdata, neighbors_key="mine"), mdata)


@pytest.mark.parametrize(
    ("graph", "key", "message"),
    [
        (sparse.eye(500, k=1), "nope", "no graph 'nope'.*The graphs are 'mine'"),
        (None, "mine", r"obsp\['mine'\], which is missing"),
        (-sparse.eye(500, k=1), "mine", "negative, NaN or infinite"),
        (sparse.eye(500), "mine", "most cells have no neighbour"),
    ],
)
def test_a_graph_that_cannot_be_used_is_refused(mdata, graph, key, message):
    mdata.uns["mine"] = {"connectivities_key": "mine"}
    mdata.obsp.update({} if graph is None else {"mine": graph.tocsr()})
    before = snapshot(mdata)
    with pytest.raises((KeyError, ValueError), match=message):
        mc.tl.scunc(mdata, neighbors_key=key)
    assert snapshot(mdata) == before


def test_a_modalitys_graph_must_have_every_cell():
    mdata = simulated(missing={"adt": 0.1})
    mdata["adt"].obsp["mine"] = sparse.eye(mdata["adt"].n_obs, k=1, format="csr")
    mdata["adt"].uns["mine"] = {"connectivities_key": "mine"}
    with pytest.raises(ValueError, match="lacks the cells"):
        mc.tl.scunc(mdata, neighbors_key="adt:mine")


def test_edges_are_weighted_by_the_neighbours_that_their_cells_share():
    weights = np.triu(np.random.default_rng(0).random((30, 30)), 1)
    weights = np.where(weights > 0.7, weights, 0)
    weights += weights.T
    lists = [{i, *np.flatnonzero(row)} for i, row in enumerate(weights)]
    expected = weights * [[len(a & b) / len(a | b) for b in lists] for a in lists]
    np.testing.assert_allclose(by_shared_neighbors(sparse.csr_matrix(weights)).toarray(), expected, rtol=1e-5)
