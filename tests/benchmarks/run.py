"""Benchmarks of mucluster. Each command prints the Markdown tables of one section of docs/benchmarks.md.

compare FOLDER   accuracy, time and peak memory on labelled .h5mu files, beside scranpy and muon's WNN
robustness DATA  thinned counts, noise, seeds, confidence, batches, a mosaic, and mapping
analyses DATA    ablations, sensitivity and convergence
papers DATA      the papers' presets on the papers' data, and their time
learning DATA    each method beside the linear space that it starts from
batches DATA     the batch correction beside harmonypy
graphs DATA      accuracy with scanpy's graph, or muon's WNN, as neighbors_key
prediction DATA  hidden proteins, beside ridge regression and neighbours, and with `--methods totalvi` totalVI
guidance DATA    a tenth of the cells labelled, beside a nearest-neighbour classifier
doublets DATA    doublets made of real cells, beside Scrublet
programmes       planted programmes, beside NMF and MOFA+
atlas            120 simulated types
nulls DATA       false splits of one population
steadiness DATA  the number of types under other settings, and the calibration of the confidence
scale [FOLDER]   time and peak memory on large simulations, beside scranpy; FOLDER keeps them for the next run
crowding DATA    the slowdown on a machine that is shared, and under a CPU quota
startup DATA     the command, with and without a report, beside the time of its imports
width            the time of every other public path
stream           clustering a file that is larger than the memory allowed

DATA is the folder of real data, with panel/, shallow/, extra/ and upstream/.
"""

import argparse
import importlib
import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
warnings.simplefilter("ignore")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = [
        "compare",
        "robustness",
        "analyses",
        "batches",
        "learning",
        "graphs",
        "prediction",
        "crowding",
        "startup",
        "doublets",
        "guidance",
        "papers",
        "programmes",
        "atlas",
        "nulls",
        "steadiness",
        "scale",
        "width",
        "stream",
    ]
    parser.add_argument("command", choices=commands)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--methods", nargs="+", default=["scunc", "plnmfg", "scranpy", "muon_wnn"])
    parser.add_argument("--only", nargs="+", help="the files, or the inputs of `scale`, to run on")
    parser.add_argument("--seeds", type=int, default=3, help="for mucluster; a peer runs once")
    parser.add_argument("--told-k", action="store_true", help="give mucluster the true number of types")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    names = ["accuracy", "crowding", "doublets", "guidance", "hierarchy", "large", "papers", "prediction", "programmes"]
    modules = [importlib.import_module(f"benchmarks.{name}") for name in (*names, "speed")]
    module = next(module for module in modules if hasattr(module, arguments.command))
    if arguments.folder is None and arguments.command not in {"atlas", "programmes", "scale", "width", "stream"}:
        parser.error(f"{arguments.command} needs a folder")
    getattr(module, arguments.command)(arguments)


if __name__ == "__main__":
    main()
