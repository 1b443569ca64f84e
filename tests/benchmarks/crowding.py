"""Speed on a machine that is shared: beside busy processes, beside a second fit, and under a CPU quota."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch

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


# What a container's quota does: once a process has had one core's time in a tenth of a second, it waits for the next.
THROTTLE = """
import psutil, sys, time
process = psutil.Process(int(sys.argv[1]))
allowed = sum(process.cpu_times()[:2])
while True:
    end = time.monotonic() + 0.1
    allowed = min(allowed, sum(process.cpu_times()[:2])) + 0.1
    while time.monotonic() < end and sum(process.cpu_times()[:2]) < allowed:
        time.sleep(0.004)
    process.suspend()
    time.sleep(max(end - time.monotonic(), 0))
    process.resume()
"""


def _seconds_in_quota(*job):
    """Time a process that believes it has 16 cores, and is given the time of one."""
    torch.set_num_threads(16)
    peers.THREADS = 16
    subprocess.Popen([sys.executable, "-c", THROTTLE, str(os.getpid())], stderr=subprocess.DEVNULL)  # Ends with it.
    return _seconds(*job)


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
            "quota of one core": isolated(_seconds_in_quota, *job[1:]) / alone,
        }
    show("pbmc10k_cite", pd.DataFrame(rows).T, 2)
