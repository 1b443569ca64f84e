import mudata
import pytest
from scipy import sparse

import mucluster as mc


def test_the_simulator_gives_what_was_asked_for():
    options = {
        "n_types": 3,
        "modalities": ["rna", "atac", "adt"],
        "rare_types": [7],
        "n_batches": 2,
        "missing": {"atac": 0.3},
    }
    mdata = mc.datasets.simulate(600, **options)
    assert mdata.obs["cell_type"].value_counts()["rare1"] == 7
    assert (mdata.n_obs, mdata.obs["cell_type"].nunique(), mdata.obs["batch"].nunique()) == (600, 4, 2)
    assert 370 < mdata["atac"].n_obs < 470
    x = mdata["rna"].X
    assert sparse.issparse(x)
    assert (x.data % 1 == 0).all()
    assert x.nnz < 0.25 * 600 * 2000
    assert (x != mc.datasets.simulate(600, **options)["rna"].X).nnz == 0


@pytest.mark.parametrize(
    "options", [{"modalities": ["dna"]}, {"n_types": 0}, {"missing": {"rna": 1}}, {"depth": {"atac": 5}}]
)
def test_impossible_simulations_are_refused(options):
    with pytest.raises(ValueError, match="must"):
        mc.datasets.simulate(**options)


def test_the_real_sets_load(public):
    mosaic, cortex = (mudata.read_h5mu(public / f"{name}.h5mu") for name in ("pbmc_mosaic", "snare_cortex"))
    assert (mosaic.n_obs, mosaic["rna"].shape, mosaic.obs["batch"].nunique()) == (1600, (1200, 500), 4)
    assert mosaic.obs["cell_type"].notna().all()
    assert cortex.obs["cell_type"].isna().sum() == 1119


def test_the_cortex_is_that_of_the_benchmarks(real, public):
    cortex, expected = (mudata.read_h5mu(folder / "snare_cortex.h5mu") for folder in (public, real / "panel"))
    assert list(cortex["atac"].var_names) == list(expected["atac"].var_names)
    assert (cortex["atac"].X != expected["atac"].X).nnz == 0


def test_a_download_with_the_wrong_hash_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MUCLUSTER_CACHE", str(tmp_path))

    def download(_, __, target, ___):
        (tmp_path / target).write_text("not the data")

    monkeypatch.setattr("pooch.HTTPDownloader.__call__", download)
    with pytest.raises(ValueError, match="SHA256"):
        mc.datasets.pbmc_mosaic()
