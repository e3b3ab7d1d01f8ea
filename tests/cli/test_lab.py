import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from oplab.cli import lab

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.fixture
def opened(monkeypatch):
    """The notebooks that a server would have been started on."""
    notebooks = []
    monkeypatch.setattr(lab, "_serve", lambda notebook, options: notebooks.append(notebook) or 0)
    return notebooks


def test_a_checkout_opens_its_own_notebooks(oplab_command, opened):
    assert oplab_command("lab").status == 0
    assert opened == [NOTEBOOKS / "tour.ipynb"]
    assert opened[0].is_file()


def test_a_copy_keeps_edits_and_regains_what_is_missing(oplab_command, opened):
    oplab_command("lab", "--folder", "mine")
    edited, deleted, *_ = sorted(Path("mine").glob("*.ipynb"))
    edited.write_text("my edits")
    deleted.unlink()
    oplab_command("lab", "--folder", "mine")
    assert edited.read_text() == "my edits"
    assert deleted.read_bytes() == (NOTEBOOKS / deleted.name).read_bytes()


def test_a_file_of_any_name_gets_a_notebook_that_loads_it(oplab_command, opened, saved):
    file = saved.rename('it\'s "odd"\n#é.oplab')
    assert oplab_command("lab", file).status == 0
    namespace = {}
    for cell in json.loads(opened[0].read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert namespace["counterexample"].inputs[0].tolist() == [89.0]
    opened[0].write_text("my edits")
    oplab_command("lab", file)
    assert opened[1].read_text() == "my edits"


def test_a_bad_file_starts_no_server(oplab_command, opened):
    Path("empty.oplab").touch()
    status, _, err = oplab_command("lab", "empty.oplab")
    assert (status, opened) == (2, [])
    assert "truncated" in err


def test_the_server_is_on_localhost_and_wants_its_token(saved, tmp_path):
    folders = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "oplab", "lab", saved, "--no-browser", "--port", "0"]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders, stderr=subprocess.PIPE, text=True) as server:
        (deadline := threading.Timer(60, server.kill)).start()
        try:
            address = re.compile(r"(http://127\.0\.0\.1:\d+)/lab/tree/(saved-\w+\.ipynb)\?token=(\w+)")
            base, notebook, token = next(filter(None, map(address.search, server.stderr))).groups()
            while server.poll() is None:  # it prints its address just before it listens
                with contextlib.suppress(urllib.error.URLError), fetch(f"{base}/api"):
                    break
                time.sleep(0.05)
            with fetch(f"{base}/api/contents/{notebook}?token={token}") as response:
                assert "oplab.load" in json.load(response)["content"]["cells"][1]["source"]
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(f"{base}/api/contents/{notebook}")
        finally:
            server.terminate()
            server.communicate()
            deadline.cancel()
    assert server.returncode == 0
