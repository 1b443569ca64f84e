"""Doublets, damaged cells and batches, planted and real."""

import numpy as np
import pytest
from benchmarks import cases, doublets
from scipy import sparse
from support import dense, join, like, simulated, snapshot, thinned

import mucluster as mc


def with_extra(mdata, name, matrices):
    """Add cells as a cluster of their own."""
    n_new = len(matrices["rna"])
    counts = {key: sparse.csr_matrix(np.vstack([dense(mdata[key].X), x]).astype("f4")) for key, x in matrices.items()}
    names = np.arange(mdata.n_obs + n_new).astype(str)
    longer = cases.rebuild(counts, names, {key: mdata[key].var_names for key in matrices})
    longer.obs["group"] = [*mdata.obs["cell_type"].astype(str), *[name] * n_new]
    return longer


def cells_of(mdata, name, modality, n=40):
    return dense(mdata[modality].X)[(mdata.obs["cell_type"] == name).to_numpy()][:n]


@pytest.mark.parametrize(("share", "verdict"), [(1, "doublets of type1 and type2"), (0.5, "ok")])
def test_sums_of_two_types_are_doublets_and_mixtures_are_not(share, verdict):
    mdata = simulated(1200)
    sums = {key: cells_of(mdata, "type1", key) + cells_of(mdata, "type2", key) for key in mdata.mod}
    rng = np.random.default_rng(0)
    mdata = with_extra(mdata, "between", {key: rng.binomial(x.astype(int), share) for key, x in sums.items()})
    table = mc.tl.quality(mdata, key="group")
    assert table["verdict"].to_dict() == dict.fromkeys(table.index, "ok") | {"between": verdict}
    assert mdata.obs["group_doublet_score"].between(0, 1).all()


def test_damaged_cells_and_the_measures():
    mdata = simulated(1200)
    mdata["rna"].var_names = ["MT-CO1", "MTOR", *mdata["rna"].var_names[2:]]
    genes = dense(thinned(sparse.csr_matrix(cells_of(mdata, "type1", "rna")), np.full(40, 0.2)))
    genes[:, 0] = genes.sum(1)
    mdata = with_extra(mdata, "dying", {"rna": genes, "adt": cells_of(mdata, "type1", "adt")})
    table = mc.tl.quality(mdata, key="group")
    assert list(table.index[table["verdict"] != "ok"]) == ["dying"]
    assert "mitochondrial" in table.at["dying", "verdict"]
    expected = [40, np.median(genes.sum(1)), np.median((genes > 0).sum(1)), np.median(genes[:, 0] / genes.sum(1))]
    measures = table.loc["dying", ["n_cells", "depth_rna", "features_rna", "mitochondrial_rna"]]
    np.testing.assert_allclose(measures.astype(float), expected, rtol=1e-5)


def test_a_cluster_of_one_batch():
    mdata = simulated(900, missing={"adt": 0.2})
    mdata.obs["sample"] = np.where((mdata.obs["cell_type"] == "type1") | (np.arange(900) % 2 == 0), "a", "b")
    table = mc.tl.quality(mdata, key="cell_type", batch_key="sample")
    assert table["verdict"].to_dict() == dict.fromkeys(table.index, "ok") | {"type1": "one batch only: a"}
    assert table["batch_mixing"]["type1"] == 0 < 0.8 < table["batch_mixing"].drop("type1").min()


def test_values_that_are_not_counts_get_a_score_and_no_depth(mdata):
    components = np.random.default_rng(0).normal(size=(500, 8)) + 6 * np.eye(8)[mdata.obs["cell_type"].cat.codes]
    data = join(x=like(mdata["adt"][:, :8], components.astype("f4")))
    data.obs["type"] = mdata.obs["cell_type"]
    table = mc.tl.quality(data, key="type")
    assert list(table) == ["n_cells", "verdict", "doublet_score"]
    assert set(table["verdict"]) == {"ok"}


def test_only_its_own_score_is_replaced(mdata):
    mc.tl.quality(mdata, key="cell_type")
    first = mdata.obs["cell_type_doublet_score"].copy()
    mc.tl.quality(mdata, key="cell_type")
    assert mdata.obs["cell_type_doublet_score"].equals(first)
    del mdata.uns["cell_type_doublet_score"]
    before = snapshot(mdata)
    with pytest.raises(ValueError, match="overwrite=True"):
        mc.tl.quality(mdata, key="cell_type")
    assert snapshot(mdata) == before


@pytest.mark.slow
def test_doublets_of_real_cells_are_found_better_than_by_scrublet(real):
    precisions = doublets.precisions(real / "panel/pbmc_inhouse.h5mu", 0)
    assert precisions["tl.quality"] > precisions["Scrublet"]


@pytest.mark.slow
def test_real_mixtures_are_not_condemned(real):
    mdata = cases.load(real / "wider/mixology_rnamix.h5mu", keep=["cell_type", "batch"])[0]
    assert set(mc.tl.quality(mdata, key="cell_type", batch_key="batch")["verdict"]) == {"ok"}
