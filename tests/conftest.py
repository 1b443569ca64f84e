import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import matplotlib
import pytest
import torch
from fake_device import fake_cuda
from hypothesis import settings
from support import simulated

import mucluster as mc
from mucluster._math._backend import Backend

matplotlib.use("agg")
settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def real():
    """The folder of real data."""
    if not os.environ.get("MUCLUSTER_DATA"):
        pytest.skip("set MUCLUSTER_DATA to the folder of real data")
    return Path(os.environ["MUCLUSTER_DATA"])


@pytest.fixture(scope="session")
def public(tmp_path_factory):
    """A folder with the two real sets of `datasets`: from the folder of real data, or else downloaded to the cache."""
    folder = tmp_path_factory.mktemp("public")
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("MUCLUSTER_DATA"):
            cache = shutil.copytree(Path(os.environ["MUCLUSTER_DATA"], "upstream"), folder / "cache")
            patch.setenv("MUCLUSTER_CACHE", str(cache))
        elif not os.environ.get("MUCLUSTER_CACHE"):
            pytest.skip("set MUCLUSTER_CACHE to a folder that two real sets may be downloaded to")
        for load in (mc.datasets.pbmc_mosaic, mc.datasets.snare_cortex):
            load().write(folder / f"{load.__name__}.h5mu")
    return folder


@pytest.fixture(params=["scunc", "plnmfg"])
def tool(request):
    return request.param


@pytest.fixture
def fit(tool):
    """Run the tool and return its labels."""

    def run(data, **options):
        getattr(mc.tl, tool)(data, **options)
        return data.obs[options.get("key_added", tool)]

    return run


@pytest.fixture
def few_searched(monkeypatch):
    """Seek clusters in a sample, as for large data, where `max_cells` is low."""
    monkeypatch.setattr("mucluster._cluster._settings._FEWEST_SEARCHED", 600)


@pytest.fixture
def mdata():
    return simulated()


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    with fake_cuda() if request.param == "fake" else nullcontext():
        yield "cuda"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return Backend.create(request.param, 0)
