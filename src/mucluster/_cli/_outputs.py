"""Write the command's files: all of them in full, or none."""

from __future__ import annotations

import os
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mudata import MuData


def _paths(arguments: Namespace, *names: str) -> dict[str, Path]:
    """Return the named arguments that the command has, and that were given."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name, None)}


def _targets(arguments: Namespace) -> dict[str, Path]:
    return _paths(arguments, "output", "csv", "report")


def check_outputs(arguments: Namespace) -> None:
    """Refuse outputs that could not be written, or that would replace something unasked."""
    paths = _targets(arguments)
    if arguments.output.suffix != ".h5mu":
        raise ValueError(f"The output must be named *.h5mu, not {arguments.output}.")
    taken = {path.resolve() for path in _paths(arguments, "input", "reference", "names", "output").values()}
    extras = [path.resolve() for path in _paths(arguments, "csv", "report").values()]
    if len(set(extras) - taken) < len(extras):
        raise ValueError("--csv and --report each need a file of their own, which is not an input or the output.")
    for path in paths.values():
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file.")
        if path.exists() and not arguments.force:
            raise FileExistsError(f"{path} exists. Pass --force to overwrite it.")
        if not os.access(path.resolve().parent, os.W_OK):
            raise FileNotFoundError(f"Cannot write {path}: its folder does not exist, or is read-only.")


def write_outputs(mdata: MuData, keys: list[str], arguments: Namespace) -> None:
    """Write each file beside its target, and only then move them into place."""
    from .. import _log
    from .._io._export import write_csv, write_h5mu

    with ExitStack() as stack:
        drafts = {name: stack.enter_context(_atomic(path)) for name, path in _targets(arguments).items()}
        if "csv" in drafts:
            write_csv(mdata, keys, drafts["csv"])
        if "report" in drafts:
            from ._report import render

            page = render(mdata, keys, arguments.input.name, overwrite=arguments.overwrite)
            drafts["report"].write_text(page, encoding="utf-8")
        try:
            write_h5mu(mdata, keys, drafts["output"])
        except (OSError, RuntimeError) as error:
            raise OSError(f"Could not write {arguments.output}, and no file was changed: {error}") from error
        check_outputs(arguments)  # A fit takes long enough for a file to appear meanwhile.
    _log.info(f"wrote {', '.join(map(str, _targets(arguments).values()))}")


@contextmanager
def _atomic(path: Path) -> Iterator[Path]:
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".mucluster-") as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
