"""The manual's code runs and its links lead somewhere; so do the examples in docstrings."""

import doctest
import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *``` *$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|(?:src|srcset|href)=\"([^\"]+)\"|^\[[^\]]+\]: +(\S+)", re.MULTILINE)
MODULE_OF_EXTRA = {"cuda": "numba_cuda", "dask": "distributed"}
# Not run as a file: like a notebook, a page has no main module for a child process to import again.
RUN = "exec(compile(open('docs_page.py', encoding='utf-8').read(), 'docs_page.py', 'exec'))"


def read(path):
    return path.read_text(encoding="utf-8")


def script_of(text):
    """The Python blocks, each on the lines that it has in the page, so that a traceback points there."""
    script = ""
    for block in FENCE.finditer(text):
        if block["language"] == "python":
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += textwrap.dedent(block["code"])
    return script


def anchors_of(page):
    headings = re.findall(r"^#+ +(.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(read(page))], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    for extra in re.findall(r"\w+", " ".join(re.findall(r"<!-- requires:(.*?)-->", read(page)))):
        if not importlib.util.find_spec(MODULE_OF_EXTRA.get(extra, extra)):
            pytest.skip(f"{page.name} needs the extra {extra!r}")
    (tmp_path / "docs_page.py").write_text(script_of(read(page)), encoding="utf-8")
    environment = os.environ | {"MPLBACKEND": "Agg"}
    done = subprocess.run(
        [sys.executable, "-c", RUN], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, f"the line numbers of docs_page.py are those of {page.name}:\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_images_exist(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    broken = []
    for link in map("".join, LINK.findall(prose)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if url.scheme:
            continue
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors_of(target)):
            broken.append(link)
    assert not broken


def modules_with_examples():
    for package in (ROOT / "oplab", ROOT / "kernels/oplab_kernels"):
        for path in sorted(package.rglob("*.py")):
            if re.search(r"^ *>>> ", read(path), re.MULTILINE):
                yield ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = read(Path(importlib.util.find_spec(name).origin))
    for extra in re.findall(r"\b(?:import|from) (torch|jax|distributed)\b", source):
        pytest.importorskip(extra)
    failed, attempted = doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS)
    assert attempted > 0
    assert failed == 0
