"""`oplab lab`."""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import os
import re
import sys
from pathlib import Path

import oplab
from oplab.cli.output import Exit

HELP = """\
open JupyterLab on the tour, or on a saved file

The bundled notebooks are copied into a folder of yours, where a file that
exists is never overwritten. In a checkout of oplab they open in place.
The server listens on localhost only, and asks for Jupyter's token.

examples:
  oplab lab
  oplab lab overflow.oplab"""

_TOUR = "tour.ipynb"
_DEFAULT_FOLDER = "oplab-notebooks"
_BESIDE_THE_PACKAGE = Path(oplab.__file__).parent.parent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a counterexample, graph or workspace")
    parser.add_argument("--folder", type=Path, help=f"where the notebooks go (default: ./{_DEFAULT_FOLDER})")
    parser.add_argument("--port", type=int, metavar="N", help="default: 8888, or the next that is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(options: argparse.Namespace) -> int:
    folder = options.folder or Path(_DEFAULT_FOLDER)
    is_installed = (_BESIDE_THE_PACKAGE / "oplab_notebooks").is_dir()
    bundled = _BESIDE_THE_PACKAGE / ("oplab_notebooks" if is_installed else "notebooks")
    if options.file:
        notebook = _notebook_for(options.file, folder)
    elif is_installed or options.folder:
        _copy_missing(bundled, folder)
        notebook = folder / _TOUR
    else:
        notebook = bundled / _TOUR
    return _serve(notebook, options)


def _copy_missing(source: Path, folder: Path) -> None:
    for path in source.rglob("*"):
        relative = path.relative_to(source)
        if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in relative.parts):
            _create(folder / relative, path.read_bytes())


def _create(path: Path, contents: bytes) -> None:
    """A file that exists may hold the user's edits, so it stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), path.open("xb") as file:
        file.write(contents)


def _notebook_for(file: Path, folder: Path) -> Path:
    from nbformat import v4

    kind = type(oplab.load(file)).__name__.lower()  # a bad file is refused here, not in the browser
    location = str(file.resolve())
    cells = [
        v4.new_markdown_cell(f"# A saved {kind}\n\nRun the next cell, with Shift+Enter, to open it."),
        v4.new_code_cell(f"import oplab\n\n{kind} = oplab.load({location!r})\n{kind}"),
    ]
    if kind == "counterexample":
        advice = (
            "The file holds no code. To try a repair, import your kernel and call "
            "`counterexample.rerun(kernel, reference=...)`; `counterexample.debug(kernel)` runs it as plain Python."
        )
        cells += [v4.new_markdown_cell(advice), v4.new_code_cell(f"import sys\n\nsys.path.insert(0, {os.getcwd()!r})")]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    readable = re.sub(r"\W+", "-", file.stem, flags=re.ASCII)[:40].strip("-") or kind
    path = folder / f"{readable}-{hashlib.sha256(os.fsencode(location)).hexdigest()[:8]}.ipynb"
    text = v4.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}))
    _create(path, text.encode())
    return path


def _serve(notebook: Path, options: argparse.Namespace) -> int:
    arguments = [
        "--ip=127.0.0.1",
        f"--ServerApp.root_dir={notebook.parent.resolve()}",
        f"--LabApp.default_url=/lab/tree/{notebook.name}",
    ]
    if options.port is not None:
        arguments.append(f"--port={options.port}")
    if options.no_browser:
        arguments.append("--no-browser")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        arguments.append("--allow-root")  # as in a container
    print(f"Opening {notebook}. Stop the server with Ctrl-C.", file=sys.stderr)
    from jupyterlab.labapp import LabApp

    try:
        LabApp.launch_instance(arguments)
    except SystemExit as stop:
        return Exit.MISUSE if stop.code else Exit.PASS  # Jupyter has said why
    return Exit.PASS
