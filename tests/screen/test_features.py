"""Features that are not cell state, and tables in mixed units."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from support import dense, finds_types, join, like, log_normalised, views_of

from mucluster._io._kinds import control_features
from mucluster._math._backend import Backend
from mucluster._space._select import select_features

CONTROLS = ["ADT_IgG1", "IgG2a", "Ms.IgG2b", "Rat-IgG2c_k", "mIgG1", "ArmHamsterIgG", "Isotype_MOPC21", "Ctrl-1"]
CONTROLS += ["unmapped", "no_match", "bad_struct", "Hashtag_2", "prot:unmapped"]
TARGETS = ["anti-mouse IgG1", "anti-human IgG2", "IgG", "IgG-Fc", "IgM", "IgD", "CD4_IgG1", "Hu.IgG1", "CD45RA"]


def tags(n_tags, n_cells=500):
    rng = np.random.default_rng(0)
    has = np.eye(n_tags)[rng.integers(n_tags, size=n_cells)]
    has[::12] += np.eye(n_tags)[0]
    return rng.poisson((5 + 200 * has) * rng.lognormal(0, 0.4, has.shape)).astype("f4")


def test_controls_by_name():
    assert control_features(np.array(CONTROLS), "adt").all()
    assert not control_features(np.array(TARGETS), "adt").any()
    assert control_features(
        np.array(["NegControlProbe_00042", "BLANK_0006", "ERCC-00002", "__no_feature"]), "rna"
    ).all()
    assert not control_features(np.array(["ERCC1", "NEGR1", "CTRL", "IGHG1", "BLNK", "ISG15"]), "rna").any()


@pytest.mark.parametrize("n_tags", [2, 4, 12])
@pytest.mark.parametrize("where", ["alone", "in the panel"])
def test_tags_by_their_values(fit, tool, mdata, n_tags, where):
    names = [f"S{i}" for i in range(n_tags)]
    if where == "alone":
        data = join(**mdata.mod, custom=like(mdata["adt"], tags(n_tags), names))
    else:
        panel = np.hstack([dense(mdata["adt"].X), tags(n_tags)])
        data = join(rna=mdata["rna"], adt=like(mdata["adt"], panel, [*mdata["adt"].var_names, *names]))
    assert finds_types(fit(data), mdata)
    assert [used["n_features"] for name, used in data.uns[tool]["modalities"].items() if name != "rna"] == [14]


def test_guides_by_their_values(fit, tool, mdata):
    rng = np.random.default_rng(0)
    guides = sparse.csr_matrix(np.eye(80)[rng.integers(80, size=500)] * rng.poisson(30, (500, 1)), dtype="f4")
    data = join(**mdata.mod, extra=like(mdata["adt"], guides))
    assert finds_types(fit(data), mdata)
    assert list(data.uns[tool]["left_out"]) == ["extra"]


def test_exclusive_markers_of_the_types_are_no_tags(mdata):
    markers = np.random.default_rng(0).poisson(5 + 200 * np.eye(4)[mdata.obs["cell_type"].cat.codes]).astype("f4")
    data = join(rna=mdata["rna"], adt=like(mdata["adt"], markers))
    assert not views_of(data).modalities["adt"].features_left_out


@pytest.mark.parametrize(
    ("name", "rate"), [("Negative Control Probe", 0.03), ("Custom", 0.03), ("Antibody Capture", 0)]
)
def test_a_feature_type_that_holds_next_to_nothing(fit, tool, mdata, name, rate):
    extra = np.random.default_rng(0).poisson(rate, (500, 30))
    adata = like(mdata["rna"], sparse.hstack([mdata["rna"].X, extra], "csr", "f4"))
    adata.var["feature_types"] = ["Gene Expression"] * 400 + [name] * 30
    fit(adata)
    assert list(adata.uns[tool]["modalities"]) == ["rna"]
    assert len(adata.uns[tool]["left_out"]) == 1


@pytest.mark.parametrize("centred", [False, True])
def test_a_table_in_mixed_units(fit, mdata, centred):
    rng = np.random.default_rng(0)
    table = np.c_[np.log1p(dense(mdata["adt"].X)) * 10 ** rng.uniform(-2, 1, 14), rng.lognormal(8, 1, (500, 2))]
    table = (table - centred * table.mean(0)).astype("f4")
    assert finds_types(fit(like(mdata["adt"], table)), mdata, 0.9)


def test_components_keep_their_scales(mdata):
    components = PCA(50, random_state=0).fit_transform(dense(log_normalised(mdata["rna"].X)))
    components = (components * np.geomspace(3, 1, 50)).astype("f4")
    modality = views_of(like(mdata["rna"], components)).modalities["X"]
    assert np.ptp(select_features(components, modality, Backend.create()).scale) == 0
