"""Run the command line as `python -m mucluster`."""

from ._cli import entry

entry()
