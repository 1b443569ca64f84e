"""Speed on a machine that is shared: beside busy processes, and beside a second fit."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd

from . import cases, peers
from .measure import isolated, label, show, timed


@contextmanager
def busy_cores():
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(peers.THREADS)]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def _seconds(path, method, n_runs):
    mdata = cases.load(path)[0]
    return np.median([timed(label, method, mdata)[1] for _ in range(n_runs + 1)][1:])


def crowding(arguments):
    path = arguments.folder / "panel/pbmc10k_cite.h5mu"
    rows = {}
    for method in (method for method in arguments.methods if method != "muon_wnn"):
        job = (_seconds, path, method, 2 * arguments.seeds)
        alone = isolated(*job)
        with busy_cores():
            busy = isolated(*job)
        with ThreadPoolExecutor(2) as pool:
            paired = max(future.result() for future in [pool.submit(isolated, *job) for _ in range(2)])
        rows[method] = {
            "seconds alone": alone,
            "every core busy": busy / alone,
            "two at once": paired / alone,
        }
    show("pbmc10k_cite", pd.DataFrame(rows).T, 2)
