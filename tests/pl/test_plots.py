import re
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.colors import rgb_to_hsv, to_rgba_array
from matplotlib.text import Text
from sklearn.metrics import silhouette_score
from support import simulated

import mucluster as mc
from mucluster.pl._kinship import label_colors


@pytest.fixture(scope="module")
def fitted():
    mdata = simulated()
    mdata["adt"].var_names = [rf"$\bad{i}$" for i in range(14)]
    mc.tl.scunc(mdata)
    mc.tl.plnmfg(mdata)
    return mdata


@pytest.fixture(autouse=True)
def drawn():
    """Render whatever a test drew."""
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_merge_tree(fitted, tool):
    ax = mc.pl.merge_tree(fitted, key=tool, show=False)
    assert {label.get_text() for label in ax.get_yticklabels()} == {
        f"{c} ({n})" for c, n in fitted.obs[tool].value_counts().items()
    }
    assert sorted(text.get_text() for text in ax.texts) == sorted(
        f"{z:.0f}" for z in mc.tl.splits(fitted, key=tool)["significance"]
    )


def test_dip_draws_remote_clusters_without_a_score(fitted, tool):
    ax = mc.pl.dip(fitted, 0, "1", key=tool, show=False)
    assert sum(bar.get_height() for bar in ax.patches) == fitted.obs[tool].isin(["0", "1"]).sum()
    assert "no test" in ax.get_title()
    with pytest.raises(ValueError, match="two of the clusters"):
        mc.pl.dip(fitted, 0, 9)


@pytest.mark.parametrize(("rule", "threshold"), [("evidence", 0.5), ("dip", 0.5)])
def test_dip_draws_the_test_that_kept_a_pair_apart(fit, tool, rule, threshold):
    mdata = simulated(1500, separation=0.45)
    labels = fit(mdata, merge_rule=rule, merge_threshold=threshold)
    mdata.obs[tool] = labels = labels.cat.rename_categories(lambda name: f"type {name}")
    scores = []
    for a, b in permutations(labels.cat.categories, 2):
        ax = mc.pl.dip(mdata, a, b, show=False)
        plt.close(ax.figure)
        heights = np.array([[bar.get_height() for bar in side] for side in ax.containers])
        # The classifier moves some cells of overlapping clusters after the last test.
        # Types that grade into each other were tested as one against the others.
        sizes = labels.value_counts()
        for height, own in zip(heights.sum(1), (a, b), strict=True):
            options = [sizes[own], *(sizes[own] + sizes.drop([a, b]))]
            assert np.isclose(height, options, rtol=0.2).any()
        assert np.diff(heights @ np.arange(heights.shape[1]) / heights.sum(1)) > 0
        scores += [float(score) for score in re.findall(rf"= ([\d.]+), below the {threshold}", ax.get_title())]
    # The best of the pairs that passed the test is the tree's next merge of such a pair.
    later = mdata.uns[tool]["tree"]["scores"][1 - labels.nunique() :]
    assert max(scores) == pytest.approx(later[later < threshold][0], abs=1e-3)


def test_dip_says_when_only_the_number_of_clusters_keeps_a_pair_apart(fit):
    mdata = simulated(n_types=1)
    fit(mdata, n_clusters=2)
    assert "kept apart by the number of clusters" in mc.pl.dip(mdata, 0, 1, show=False).get_title()


def test_modality_weights(fitted):
    given = plt.subplots()[1]
    assert mc.pl.modality_weights(fitted, ax=given) is given
    expected = fitted.obs.groupby("scunc", observed=True)["scunc_weight_rna"].mean()
    np.testing.assert_allclose([bar.get_width() for bar in given.containers[0]], expected, rtol=1e-5)


def test_loadings(fitted):
    ax = mc.pl.loadings(fitted, [1], n_features=2, show=False)
    top = mc.tl.top_features(fitted, 2).query("factor == 1")
    assert [label.get_text() for label in ax.get_yticklabels()] == list(top["feature"] + " (" + top["modality"] + ")")


@pytest.mark.parametrize(("key", "series"), [("scunc", "reconstruction"), ("plnmfg", "objective")])
def test_convergence(fitted, key, series):
    assert (
        mc.pl.convergence(fitted, key=key, show=False).lines[0].get_ydata() == fitted.uns[key]["history"][series]
    ).all()


def test_compare(fitted):
    ax = mc.pl.compare(fitted, "cell_type", "scunc", show=False)
    assert np.diag(ax.images[0].get_array()).min() > 0.95


def test_embedding_names_each_cluster_beside_its_cells(fitted):
    ax = mc.pl.embedding(fitted, show=False)
    assert len(ax.collections[0].get_offsets()) == 500
    points = pd.DataFrame(fitted.obsm["X_scunc_umap"])
    assert points.groupby(fitted.obs["scunc"].to_numpy()).var().sum(axis=1).max() < points.var().sum() / 5
    for text in ax.texts:
        assert fitted.obs["scunc"].iloc[(points - np.array(text.xy)).abs().sum(axis=1).argmin()] == text.get_text()
    assert len(ax.texts) == 4


def test_embedding_draws_columns_features_and_factors(fitted):
    gene = fitted["rna"].var_names[3]
    panels = mc.pl.embedding(fitted, ["cell_type", "scunc_confidence", gene, r"adt:$\bad1$", "factor 2"], show=False)
    assert [ax.get_title() for ax in panels][2:] == [f"{gene} (rna)", r"$\bad1$ (adt)", "factor 2"]
    normalised = mc.pp.normalize(fitted, copy=True)["rna"].layers["normalized"][:, 3].toarray()[:, 0]
    for ax, values in ((panels[2], normalised), (panels[4], fitted.obsm["X_plnmfg"][:, 2])):
        np.testing.assert_allclose(np.sort(ax.collections[0].get_array()), np.sort(values), atol=1e-5)
    with pytest.raises(KeyError, match="no column of obs, and no feature"):
        mc.pl.embedding(fitted, "nothing")


def test_embedding_gives_each_panel_its_own_title_and_scale(fitted):
    genes = list(fitted["rna"].var_names[:2])
    panels = mc.pl.embedding(fitted, genes, title=["a", "b"], vmax=[1, 2], show=False)
    assert [(ax.get_title(), ax.collections[0].norm.vmax) for ax in panels] == [("a", 1), ("b", 2)]
    with pytest.raises(ValueError, match="3 values for 2 panels"):
        mc.pl.embedding(fitted, genes, vmax=[1, 2, 3])


def test_a_large_umap_places_the_other_cells_in_their_cluster(fitted, monkeypatch):
    monkeypatch.setattr("mucluster._io._umap._MOST_CELLS", 250)
    mdata = fitted.copy()
    mdata.obsm.pop("X_scunc_umap", None)
    mc.pl.embedding(mdata, show=False)
    assert silhouette_score(mdata.obsm["X_scunc_umap"], mdata.obs["scunc"]) > 0.7


def test_many_labels_do_not_overlap_and_lineages_share_hues():
    rng = np.random.default_rng(0)
    types = np.arange(3000) % 60
    points = 8 * rng.normal(size=(6, 2))[types // 10] + rng.normal(size=(60, 2))[types] + rng.normal(0, 0.2, (3000, 2))
    obs = pd.DataFrame({"scunc": types, "scunc_coarse": types // 10}).astype(str).astype("category")
    record = {"format_version": 2, "method": "ingest", "modalities": {}, "params": {}}
    adata = AnnData(obs=obs.rename(index=str), obsm={"X_scunc": points}, uns={"scunc": record})
    ax = mc.pl.embedding(adata, basis="scunc", show=False)
    ax.figure.canvas.draw()
    boxes = [Text.get_window_extent(text).padded(-2) for text in ax.texts]
    assert sum(a.overlaps(b) for a, b in combinations(boxes, 2)) <= 2
    colors = label_colors(adata, "scunc", adata.obs["scunc"])
    hues, saturations, _ = rgb_to_hsv(to_rgba_array([colors[str(i)] for i in range(60)])[:, :3]).T
    assert len(set(colors.values())) == 60
    assert saturations.min() > 0.5
    assert np.abs(np.exp(2j * np.pi * hues).reshape(6, 10).mean(1)).min() > 0.95


def test_dotplot_shows_each_modalitys_share_of_positive_cells(fitted):
    ax = mc.pl.dotplot(fitted, show=False)
    assert {r"$\ba", fitted["rna"].var_names[0][:4]} == {label.get_text()[:4] for label in ax.get_xticklabels()}
    gene = fitted["rna"].var_names[0]
    ax = mc.pl.dotplot(fitted, {"mine": [gene, "absent"]}, groupby="cell_type", show=False)
    shares = (fitted["rna"][:, gene].to_df()[gene] > 0).groupby(fitted.obs["cell_type"], observed=True).mean()
    rows = [label.get_text() for label in ax.get_yticklabels()]
    assert np.corrcoef(ax.collections[0].get_sizes(), shares[rows])[0, 1] > 0.999


def test_composition_draws_its_table(fitted):
    table = mc.tl.composition(fitted, "cell_type")
    assert table.to_numpy().tolist() == pd.crosstab(fitted.obs["cell_type"], fitted.obs["scunc"]).to_numpy().tolist()
    ax = mc.pl.composition(fitted, "cell_type", show=False)
    for text, bars in zip(ax.get_legend().get_texts(), ax.containers, strict=True):
        np.testing.assert_allclose([bar.get_height() for bar in bars], table[text.get_text()] / table.sum(axis=1))
    with pytest.raises(ValueError, match="sample_key"):
        mc.pl.composition(fitted)


def test_factors_and_the_tree_take_the_users_names(fitted):
    mdata = mc.tl.annotate(fitted, {"0": "T", "1": None}, key_added="named", copy=True)
    ax = mc.pl.factors(mdata, groupby="named", show=False)
    assert {label.get_text() for label in ax.get_xticklabels()} == {"T", "2", "3"}
    np.testing.assert_allclose(ax.images[0].get_array().max(1), 1)
    for plot in (mc.pl.merge_tree, mc.pl.modality_weights):
        assert "T" in {label.get_text().split()[0] for label in plot(mdata, key="named", show=False).get_yticklabels()}
    assert mc.pl.dip(mdata, "T", 2, groupby="named", show=False).get_legend().get_texts()[0].get_text() == "T"
