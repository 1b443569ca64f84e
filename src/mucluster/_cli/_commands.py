"""What each command does."""

from __future__ import annotations

import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import mucluster as mc

from .._quiet import scanpy_setting
from ._outputs import check_outputs, write_outputs


def demo(arguments: Namespace) -> None:
    """Cluster simulated cells with both tools, and compare with the truth."""
    mdata = mc.datasets.simulate(arguments.cells, rare_types=[max(1, arguments.cells // 100)], rng=arguments.rng)
    truth = mdata.obs["cell_type"]
    print(f"Simulated {mdata.n_obs} cells of {truth.nunique()} types, with {' and '.join(mdata.mod)} counts.")
    for tool in (mc.tl.scunc, mc.tl.plnmfg):
        start = time.perf_counter()
        tool(mdata, device=arguments.device, rng=arguments.rng)
        seconds, labels = time.perf_counter() - start, mdata.obs[tool.__name__]
        print(f"{tool.__name__}: {labels.nunique()} clusters, ARI {mc.metrics.ari(truth, labels):.3f}, {seconds:.1f} s")


def run(arguments: Namespace) -> None:
    """Cluster a file."""
    check_outputs(arguments)
    options = {
        name: getattr(arguments, name) for name in ("n_clusters", "mask_obs", "batch_key", "preset", "device", "rng")
    }
    options |= {name: _name_or_pairs(getattr(arguments, name)) for name in ("layer", "use_rep", "mask_var")}
    options |= {"modalities": _pairs(arguments.modalities), "weights": _weights(arguments.weights)}
    if arguments.tool == "both":
        keys = {tool: f"{arguments.key_added}_{tool}" if arguments.key_added else tool for tool in ("scunc", "plnmfg")}
    else:
        keys = {arguments.tool: arguments.key_added or arguments.tool}
    with _speaking(arguments):
        with _opened(arguments) as mdata:
            for tool, key in keys.items():
                getattr(mc.tl, tool)(mdata, key_added=key, **options)
        write_outputs(mdata, list(keys.values()), arguments)


def ingest(arguments: Namespace) -> None:
    """Map a file to a reference."""
    check_outputs(arguments)
    from .._io._files import read_any
    from .._io._stored import default_key

    options = {name: getattr(arguments, name) for name in ("batch_key", "device", "rng")}
    options |= {"obs": list(_pairs(arguments.obs) or ()), "layer": _name_or_pairs(arguments.layer)}
    with _speaking(arguments):
        reference = read_any(arguments.reference, backed=True)
        key = arguments.key or default_key(reference)
        with _opened(arguments) as query:
            mc.tl.ingest(query, reference, key=key, key_added=arguments.key_added, **options)
        del reference
        write_outputs(query, [arguments.key_added or key], arguments)


@contextmanager
def _speaking(arguments: Namespace) -> Iterator[None]:
    """Log what is used. Of Python's warnings only mucluster's own are shown, as plain lines."""
    import scanpy as sc
    from sklearn.exceptions import ConvergenceWarning

    # Standard error is kept for the one message of a failure.
    level, output = scanpy_setting("verbosity", 0 if arguments.quiet else 2), scanpy_setting("logfile", sys.stdout)
    with warnings.catch_warnings(), level, output:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = lambda message, *_: sc.logging.warning(str(message))  # type: ignore[assignment,misc]
        yield


@contextmanager
def _opened(arguments: Namespace) -> Iterator[Any]:
    """Read the input, with a Dask client for as long as it is being worked on if a scheduler was given."""
    from .._io._files import as_mudata, read_any, read_streamed

    with ExitStack() as stack:
        if arguments.stream or arguments.scheduler:
            mdata = read_streamed(arguments.input)
        else:
            mdata = as_mudata(read_any(arguments.input))
        if arguments.scheduler:
            from distributed import Client

            stack.enter_context(Client(arguments.scheduler, timeout=10))
        yield mdata


def _pairs(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    return {name.strip(): value.strip() or None for name, _, value in (item.partition("=") for item in text.split(","))}


def _name_or_pairs(text: str | None) -> Any:
    return _pairs(text) if text and "=" in text else text


def _weights(text: str | None) -> dict[str, float] | None:
    try:
        return None if text is None else {name: float(value) for name, value in (_pairs(text) or {}).items()}
    except (TypeError, ValueError):
        raise ValueError(f"--weights takes pairs such as rna=2,adt=1, not {text!r}.") from None
