import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from support import simulated

import mucluster as mc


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


@pytest.mark.parametrize("color", [None, "cell_type", "scunc_confidence"])
def test_embedding(fitted, color):
    ax = mc.pl.embedding(fitted, color, show=False)
    assert len(ax.collections[1].get_offsets()) == 500
    points = pd.DataFrame(fitted.obsm["X_scunc_umap"])
    assert points.groupby(fitted.obs["scunc"].to_numpy()).var().sum(axis=1).max() < points.var().sum() / 5
