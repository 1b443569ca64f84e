"""The CUDA path, on a real device if there is one and on a fake one always, and the modes that a caller may be in."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scanpy as sc
import threadpoolctl
import torch
from fake_device import fake_cuda
from support import join, simulated

import mucluster as mc
from mucluster._math._backend import Backend, host
from mucluster._math._modes import computing


def test_the_fake_device_refuses_what_a_real_one_does():
    with fake_cuda():
        x = Backend.create("cuda").normal(3, 3)
        assert x[1:].T.is_cuda
        assert not x.cpu().is_cuda
        assert host(x * torch.tensor(2.0)).shape == (3, 3)
        for mistake in (lambda: x @ torch.ones(3), lambda: torch.ones(3)[x.argmax(1)], lambda: x + torch.eye(3)):
            with pytest.raises(RuntimeError, match="same device"):
                mistake()
        for mistake in (x.sum(0).numpy, lambda: np.asarray(x)):
            with pytest.raises(TypeError, match="to numpy"):
                mistake()


def test_checking_and_dividing_keep_to_one_device(mdata, cuda):
    mc.tl.scunc(mdata, device="cpu")
    assert set(mc.tl.quality(mdata, device=cuda)["verdict"]) == {"ok"}
    mc.tl.subcluster(mdata, 0, device=cuda)
    assert mdata.obs["scunc"].nunique() == 5


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("missing", "options"),
    [
        ({}, {"n_clusters": 150}),
        ({"adt": 0.2}, {"max_cells": 300}),
        ({"rna": 0.33, "atac": 0.33, "adt": 0.33}, {}),
        ({"adt": 0.2}, {"preset": "paper", "n_clusters": 4}),
    ],
)
def test_fitting_and_mapping_keep_to_one_device(fit, tool, cuda, monkeypatch, missing, options):
    # Lower limits take a small input down the paths of a large one.
    monkeypatch.setattr("mucluster._math._neighbors._EXACT_UP_TO", 400)
    monkeypatch.setattr("mucluster._space._matrix.BLOCK_ENTRIES", 20_000)
    monkeypatch.setattr("mucluster._space._reduce._LARGEST_SAMPLE", 400)
    mdata = simulated(600, modalities=("rna", "atac", "adt"), missing=missing, n_batches=2)
    query = join(rna=mdata["rna"][:, 20:].copy(), adt=mdata["adt"].copy())
    if tool == "scunc" and "preset" in options:
        options = {
            **options,
            "pretrain_epochs": 20,
            "patience": 1,
            "learning_rate": 3e-3,
            "hidden_layers": [32],
            "batch_size": 64,
        }
    labels = fit(mdata, device=cuda, batch_key="batch", **options)
    assert mdata.uns[tool]["params"]["device"] == "cuda"
    assert mc.metrics.purity(mdata.obs["cell_type"], labels) > 0.9
    query.obs["batch"] = mdata.obs["batch"].str.upper()
    mc.tl.ingest(query, mdata, obs="cell_type", batch_key="batch", device=cuda)
    assert mc.metrics.accuracy(mdata.obs["cell_type"], query.obs[f"{tool}_cell_type"]) > 0.85


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"batch_key": "batch"}, {"max_cells": 2000}])
def test_a_gpu_agrees_with_the_cpu_and_with_itself(fit, options):
    n_batches = 1 + ("batch_key" in options)
    mdata = simulated(15_000, modalities=("rna", "atac", "adt"), missing={"adt": 0.1}, n_batches=n_batches)
    first = fit(mdata, device="cuda", **options).copy()
    assert first.equals(fit(mdata, device="cuda", **options))
    assert mc.metrics.ari(first, fit(mdata, device="cpu", **options)) > 0.98


def test_running_out_of_device_memory_names_the_way_out():
    with pytest.raises(MemoryError, match="device='cpu'"), computing(Backend.create()):
        raise torch.OutOfMemoryError


def precisions():
    return torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision


@pytest.fixture
def torch_defaults():
    before = precisions()
    yield
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision = before


@pytest.mark.usefixtures("torch_defaults")
def test_the_callers_torch_modes_change_nothing(fit, tool, mdata):
    expected = getattr(mc.tl, tool)(mdata, copy=True).obsm[f"X_{tool}"]
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        fit(mdata)
        mapped = mc.tl.ingest(simulated(), mdata, copy=True)
        assert torch.is_autocast_enabled("cpu")
    np.testing.assert_array_equal(mdata.obsm[f"X_{tool}"], expected)
    np.testing.assert_allclose(mapped.obsm[f"X_{tool}"], expected, atol=1e-3)
    assert torch.get_float32_matmul_precision() == "medium"


@pytest.mark.usefixtures("torch_defaults")
@pytest.mark.parametrize(("name", "value"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_tf32_is_off_in_a_fit_and_on_again_after_it(name, value):
    setattr(torch.backends.cuda.matmul, name, value)
    before = precisions()
    with computing(Backend.create()):
        assert precisions() == ("ieee", "ieee")
        assert not torch.backends.cuda.matmul.allow_tf32
    assert precisions() == before
    assert getattr(torch.backends.cuda.matmul, name) == value


@pytest.mark.usefixtures("torch_defaults")
def test_fits_in_threads_agree_with_single_ones_and_restore_all_settings(fit, tool):
    def state():
        threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return list(warnings.filters), sc.settings.verbosity, precisions(), threads

    objects = [simulated(separation=0.4) for _ in range(8)]
    expected = fit(simulated(separation=0.4))
    torch.set_float32_matmul_precision("high")
    before = state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit, objects))
    assert state() == before
    assert all(labels.equals(expected) for labels in results)


def test_a_first_fit_adds_no_warning_filter():
    code = """
import warnings, mucluster as mc
tools, mdata = (mc.tl.scunc, mc.tl.plnmfg), mc.datasets.simulate(300)
before = list(warnings.filters)
for tool in tools:
    tool(mdata)
assert warnings.filters == before, [each for each in warnings.filters if each not in before]
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_predicting_keeps_to_one_device(cuda, monkeypatch):
    monkeypatch.setattr("mucluster._scunc._translator._STEPS", 60)
    mdata = simulated(300, missing={"adt": 0.3})
    mc.tl.scunc(mdata, device="cpu")
    tables = [mc.tl.predict(mdata, "adt", device=device).to_numpy().ravel() for device in (cuda, "cpu")]
    assert np.corrcoef(tables)[0, 1] > 0.95
