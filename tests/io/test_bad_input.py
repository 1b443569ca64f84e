"""Bad input gets an error that names the cause, and changes nothing."""

import mudata
import numpy as np
import pytest
from scipy import sparse
from support import dense, join, like, snapshot

import mucluster as mc


def refused(fit, data, message, **options):
    before = snapshot(data)
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        fit(data, **options)
    return snapshot(data) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"n_clusters": k}, "whole number from 1 to 166") for k in (0, -1, 2.5, "3", True, 400)),
        ({"modalities": ["rna", "nope"]}, "'nope', but the modalities are 'rna', 'adt'"),
        ({"modalities": {"rna": "protein"}}, "Unknown kind 'protein'"),
        ({"modalities": []}, "no modality"),
        ({"layer": "nope"}, "`layer`: modality 'rna' has no 'nope'"),
        ({"layer": "raw"}, "has no raw"),
        ({"use_rep": {"adt": "nope"}}, "`use_rep`: modality 'adt' has no 'nope'"),
        ({"mask_var": "nope"}, "`mask_var`"),
        ({"mask_var": np.ones(400, bool)}, "400 values, but modality 'adt' has 14"),
        ({"mask_var": {"adt": np.zeros(14, bool)}}, "selects no feature"),
        ({"mask_obs": "cell_type"}, "must be boolean"),
        ({"mask_obs": np.arange(500) < 5}, "Too few cells: there are 5"),
        ({"batch_key": "nope"}, "no column 'nope'"),
        ({"weights": {"rna": 1}}, "number for each of"),
        ({"weights": {"rna": -1, "adt": 2}}, "non-negative"),
        ({"preset": "nope"}, "Unknown preset"),
        ({"device": "tpu"}, "Unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"rng": "seed"}, "`rng`"),
        ({"key_added": "a/b"}, "without '/'"),
        ({"key_added": "rna"}, "name of a modality"),
        ({"resolution": 0}, "`resolution` must be a number above 0"),
        ({"flavor": "louvain"}, "'igraph' or 'leidenalg'"),
    ],
)
def test_arguments(fit, mdata, options, message):
    assert refused(fit, mdata, message, **options)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_one_cell_that_is_not_finite(fit, mdata, value, form):
    x = dense(mdata["adt"].X)
    x[123] = value
    assert refused(
        fit, join(rna=mdata["rna"], adt=like(mdata["adt"], form(x))), "'adt' has NaN or infinite .* 'cell123'"
    )


@pytest.mark.filterwarnings("ignore")
def test_repeated_barcodes(fit, mdata):
    mdata["adt"].obs_names = ["cell007", *mdata.obs_names[1:]]
    assert refused(fit, mdata, "'adt' has repeated cell names .* 'cell007'")


def test_a_suffix_on_one_modality(fit, mdata):
    mdata["adt"].obs_names = mdata["adt"].obs_names + "-1"
    assert refused(fit, join(**mdata.mod), "share no cells.*'cell000-1'.*differ by a suffix")


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.zeros((500, 5)), "is empty"), (np.zeros((500, 0)), "is empty"), (np.ones((500, 5)), "varies")],
)
def test_a_modality_without_information(fit, mdata, x, message):
    assert refused(fit, join(rna=mdata["rna"], adt=like(mdata["adt"], x)), f"'adt' {message}")


def test_a_missing_batch(fit, mdata):
    mdata.obs["batch"] = mdata.obs["batch"].where(mdata.obs_names != "cell003")
    assert refused(fit, mdata, "no value for 'cell003'", batch_key="batch")


@pytest.mark.filterwarnings("ignore")
def test_other_layouts(fit, mdata):
    for axis in (1, -1):
        assert refused(
            fit, mudata.MuData({"a": mdata["rna"].copy(), "b": mdata["rna"].copy()}, axis=axis), f"axis={axis}"
        )
    assert refused(fit, join(inner=mdata, other=mdata["adt"].copy()), "nested")
    with pytest.raises(TypeError, match="Expected a MuData"):
        fit(np.ones((50, 50)))


def test_a_view_needs_a_copy(fit, tool, mdata):
    assert refused(fit, mdata[:300], "view")
    assert getattr(mc.tl, tool)(mdata[:300], copy=True).obs[tool].nunique() == 4
    assert tool not in mdata.obs


def test_an_interrupted_fit_keeps_the_earlier_result(fit, mdata, monkeypatch):
    fit(mdata, n_clusters=2)
    before = snapshot(mdata)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("mucluster.tl._fit.modality_shares", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(mdata)
    assert snapshot(mdata) == before
