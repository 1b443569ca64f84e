"""The `mucluster` command. Nothing heavy is imported until the arguments are parsed, so `--help` is instant."""

from __future__ import annotations

import argparse
import gc
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

_INPUT = "an .h5mu, .h5ad or 10x .h5 file, a zarr store, or a 10x mtx folder or its matrix file"
_BY_MODALITY = "one name, or MODALITY=NAME pairs separated by commas"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mucluster", description="Find cell types in multimodal single-cell data.")
    parser.add_argument("--version", action="version", version=metadata.version("mucluster"))
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="cluster a file", description="Cluster a file, and write it with the result.")
    ingest = commands.add_parser("ingest", help="label a file from a clustered reference")
    annotate = commands.add_parser("annotate", help="name the clusters of a file from a table")
    demo = commands.add_parser("demo", help="cluster simulated cells, offline")
    demo.add_argument("--cells", type=int, default=3000, help="the number of cells (default: 3000)")

    for command in (run, ingest, annotate):
        add = command.add_argument
        add("input", type=Path, help=_INPUT)
        add("-o", "--output", type=Path, required=True, metavar="OUT.h5mu", help="the input with the result added")
        add("--csv", type=Path, metavar="FILE", help="also write each cell's labels to this file")
        add("-f", "--force", action="store_true", help="overwrite files that exist")
        add("--overwrite", action="store_true", help="replace the input's own columns and slots of the result's names")
        add("--stream", action="store_true", help="read an .h5mu in blocks, without loading its matrices")
        add("-q", "--quiet", action="store_true", help="print errors only")
    for command in (run, ingest):
        add = command.add_argument
        add("--layer", help=f"the layer to read: {_BY_MODALITY}")
        add("--keep-empty", action="store_true", help="label the barcodes that look like empty droplets too")
        add("--batch-key", metavar="COLUMN", help="an obs column whose effect is to be removed")
        add("--key-added", metavar="KEY", help="the name of the result (default: the tool's)")
        add("--scheduler", metavar="ADDRESS", help="stream on the workers of this Dask scheduler")
    for command in (run, ingest, demo):
        command.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
        command.add_argument("--rng", "--seed", type=int, default=0, metavar="SEED", help="(default: 0)")

    add = run.add_argument
    add("--tool", "--method", choices=["scunc", "plnmfg", "both"], default="scunc", help="(default: scunc)")
    add("-k", "--n-clusters", type=int, metavar="K", help="the exact number of clusters (default: found from the data)")
    add("--modalities", help="those to use: NAME or NAME=KIND, separated by commas (default: detected)")
    add("--use-rep", help=f"an obsm entry to use as it is: {_BY_MODALITY}")
    add("--mask-var", help=f"a boolean var column of the features to use: {_BY_MODALITY}")
    add("--mask-obs", metavar="COLUMN", help="a boolean obs column of the cells to cluster")
    add("--weights", help="MODALITY=WEIGHT pairs separated by commas (default: learned)")
    add("--neighbors-key", metavar="KEY", help="a graph in the file to find the clusters in (default: a new one)")
    add("--preset", choices=["default", "paper"], default="default")
    add("--report", type=Path, metavar="FILE.html", help="also write a self-contained report")

    add = ingest.add_argument
    add("-r", "--reference", type=Path, required=True, help="a clustered .h5mu or .h5ad file")
    add("--key", help="the reference's result to map to (default: its only one, or scunc)")
    add("--obs", metavar="COLUMNS", help="columns of the reference to carry over, separated by commas")
    add("--min-confidence", type=float, default=0.0, metavar="P", help="leave less sure cells unassigned (default: 0)")

    add = annotate.add_argument
    add("names", type=Path, help="a CSV file of two columns: a cluster, and its name or the word drop")
    add("--key", help="the result or the column to name (default: the only result, or scunc)")
    add("--key-added", metavar="COLUMN", default="cell_type", help="the new column (default: cell_type)")
    annotate.set_defaults(scheduler=None)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A failure is one message on standard error."""
    arguments = _parser().parse_args(argv)
    # Being told to stop unwinds the stack like Ctrl-C, so that temporary files are removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from . import _commands

        getattr(_commands, arguments.command)(arguments)
    except KeyboardInterrupt:
        print("mucluster: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        message = error.args[0] if isinstance(error, KeyError) and error.args else str(error) or type(error).__name__
        print("mucluster: error:", *str(message).split(), file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def entry() -> None:
    """Run as a program."""
    status = main()
    gc.freeze()  # Python would spend a second on the way out, looking for garbage among all that was imported.
    sys.exit(status)
