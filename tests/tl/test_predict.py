"""Expected values of a modality, for cells with and without it."""

import mudata
import numpy as np
import pandas as pd
import pytest
from benchmarks import cases, prediction
from support import dense, join, like, simulated, snapshot

import mucluster as mc


def type_means(table, mdata):
    return table.groupby(mdata.obs["cell_type"], observed=True).mean()


@pytest.fixture
def halved(mdata):
    return join(rna=mdata["rna"].copy(), adt=mdata["adt"][::2].copy())


def test_cells_that_lack_the_proteins_get_those_of_their_type(fit, mdata, halved, tmp_path):
    fit(halved)
    before = snapshot(halved)
    table = mc.tl.predict(halved, "adt")
    assert snapshot(halved) == before
    assert table.index.equals(halved.obs_names)
    assert table.columns.equals(mdata["adt"].var_names)
    truth = prediction.centred_log_ratios(mdata["adt"])
    hidden = truth.index[1::2]
    np.testing.assert_allclose(type_means(table.loc[hidden], mdata), type_means(truth, mdata), atol=0.35)

    halved.write(tmp_path / "saved.h5mu")
    pd.testing.assert_frame_equal(mc.tl.predict(mudata.read_h5mu(tmp_path / "saved.h5mu"), "adt"), table)


def test_a_query_of_genes_alone_gets_proteins_in_its_own_order(mdata):
    reference = mc.tl.scunc(mdata[:350], copy=True)
    query = mdata["rna"][:349:-1].copy()
    table = mc.tl.predict(query, "adt", reference=reference)
    assert table.index.equals(query.obs_names)
    truth = prediction.centred_log_ratios(mdata["adt"]).loc[table.index]
    assert np.corrcoef(table.to_numpy().ravel(), truth.to_numpy().ravel())[0, 1] > 0.85


def test_expected_genes_are_nearer_to_other_reads_of_the_cell_than_its_own_are():
    first, second = cases.halves(simulated(1000))
    used = first["rna"].var_names[:300]
    mc.tl.scunc(first, mask_var={"rna": first["rna"].var_names.isin(used)})
    table = mc.tl.predict(first, "rna", used[::-1])
    assert list(table) == list(used[::-1])

    def log_normalised(half):
        counts = dense(half["rna"].X)
        return np.log1p(counts / counts.sum(1, keepdims=True) * np.median(counts.sum(1)))[:, 299::-1]

    other = log_normalised(second)
    assert np.square(table.to_numpy() - other).mean() < 0.7 * np.square(log_normalised(first) - other).mean()


def test_a_gene_that_the_fit_did_not_choose_can_be_named():
    mdata = simulated(n_features={"rna": 3000, "adt": 14})
    mc.tl.scunc(mdata)
    unchosen = mdata["rna"].var_names.difference(mc.tl.predict(mdata, "rna").columns)
    counts = mdata["rna"].to_df()
    observed = np.log1p(counts.div(counts.sum(axis=1), axis=0) * counts.sum(axis=1).median())[unchosen]
    np.testing.assert_allclose(mc.tl.predict(mdata, "rna", unchosen).mean(), observed.mean(), atol=0.03)


def test_proteins_that_a_sample_lacks_are_filled_and_batches_are_level():
    mdata = simulated(1200, n_batches=2)
    is_second = (mdata.obs["batch"] == mdata.obs["batch"].iloc[-1]).to_numpy()
    counts = dense(mdata["adt"].X).astype(float)
    counts[is_second, :3] = np.nan
    gapped = join(rna=mdata["rna"].copy(), adt=like(mdata["adt"], counts))
    gapped.obs["batch"] = mdata.obs["batch"]
    mc.tl.scunc(gapped, batch_key="batch")
    table = mc.tl.predict(gapped, "adt")
    np.testing.assert_allclose(type_means(table[is_second], mdata), type_means(table[~is_second], mdata), atol=0.35)


def test_cells_outside_the_fit_are_nan(mdata):
    mask = np.arange(mdata.n_obs) % 5 > 0
    mc.tl.scunc(mdata, mask_obs=mask)
    assert mc.tl.predict(mdata, "adt", "protein1")["protein1"].notna().tolist() == mask.tolist()


def test_bad_arguments_are_named(mdata):
    mc.tl.scunc(mdata)
    with pytest.raises(KeyError, match="atac"):
        mc.tl.predict(mdata, "atac")
    with pytest.raises(KeyError, match="CD99"):
        mc.tl.predict(mdata, "adt", ["protein1", "CD99"])
    with pytest.raises(ValueError, match="empty"):
        mc.tl.predict(mdata, "adt", [])
    with pytest.raises(ValueError, match="need a `reference`"):
        mc.tl.predict(mdata, "adt", batch_key="batch")
    with pytest.raises(ValueError, match="in 10 cells"):
        mc.tl.predict(mdata[:10].copy(), "adt")


@pytest.mark.slow
@pytest.mark.parametrize("name", prediction.FILES)
def test_hidden_proteins_are_predicted_better_than_by_ridge_or_neighbours(real, name):
    found = prediction.correlations(real / f"{name}.h5mu", 0, ["scunc"])
    assert found["scunc"] > max(found["ridge"], found["30 neighbours"])
