"""Run the command line as `python -m mucluster`."""

from ._cli import main

raise SystemExit(main())
