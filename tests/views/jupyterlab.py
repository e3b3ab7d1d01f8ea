"""A real JupyterLab under headless Chromium, for browser tests and screenshots. Every wait has a deadline."""

import contextlib
import importlib.util
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

DEADLINE = 120
"""Seconds. Only a failing test waits this long."""
LAPTOP = {"width": 1280, "height": 800}
_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False, "doNotDisturbMode": True},
}
_EMPTY_NOTEBOOK = {
    "cells": [],
    "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}},
    "nbformat": 4,
    "nbformat_minor": 5,
}
_EXTENSION = Path(__file__).parents[2] / "labextension"
_PANEL = "window.jupyterapp?.shell.currentWidget"


def chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def missing_requirement():
    if not importlib.util.find_spec("playwright"):
        return "playwright is not installed: pip install playwright"
    return None if chromium() else "Chromium is not on PATH"


class JupyterLab:
    """A context manager. `page` is Playwright's, `cells` are the open notebook's, and the kernel works in `folder`."""

    def __init__(self, home, scale=1):
        self.home, self.folder, self.scale = Path(home), Path(home) / "work", scale
        self.outside_requests = []

    def __enter__(self):
        from playwright.sync_api import expect, sync_playwright

        with contextlib.ExitStack() as stack:
            self._start_server(stack)
            playwright = stack.enter_context(sync_playwright())
            flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
            browser = playwright.chromium.launch(executable_path=chromium(), args=flags)
            stack.callback(browser.close)
            self.page = browser.new_page(
                viewport=LAPTOP, device_scale_factor=self.scale, permissions=["clipboard-read", "clipboard-write"]
            )
            self.page.set_default_timeout(DEADLINE * 1000)
            expect.set_options(timeout=DEADLINE * 1000 / 2)
            self._wait_for_server()
            self.page.on("request", self._note_request)
            (self.folder / "scratch.ipynb").write_text(json.dumps(_EMPTY_NOTEBOOK))
            self.page.goto(f"{self.url}lab/tree/scratch.ipynb?token={self._token}")
            self.wait_for_kernel("scratch.ipynb")
            self.page.evaluate("jupyterapp.shell.collapseLeft()")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _start_server(self, stack):
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, settings in _SETTINGS.items():
            path = self.home / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))
        # The checkout's, which comes before a copy that was installed.
        shutil.copytree(_EXTENSION, self.home / "JUPYTER_DATA_DIR" / "labextensions" / "oplab")
        folders = ["JUPYTERLAB_SETTINGS", "JUPYTERLAB_WORKSPACES", "JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTER_RUNTIME"]
        self._token = secrets.token_hex(16)
        environment = {f"{name}_DIR": str(self.home / f"{name}_DIR") for name in folders}
        environment |= {"JUPYTER_TOKEN": self._token, "IPYTHONDIR": str(self.home / "ipython"), "OPLAB_SEED": "0"}
        environment["JUPYTER_PREFER_ENV_PATH"] = "0"
        options = [
            *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
            *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        self._log = self.home / "server.log"
        self._server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=self.folder,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(self._log.open("w")),
            stderr=subprocess.STDOUT,
        )
        stack.callback(self._stop_server)

    def _wait_for_server(self):
        """The server picks a free port, and writes its address to a file once it listens."""
        deadline = time.monotonic() + DEADLINE
        while time.monotonic() < deadline and self._server.poll() is None:
            for path in (self.home / "JUPYTER_RUNTIME_DIR").glob("jpserver-*.json"):
                with contextlib.suppress(json.JSONDecodeError):
                    self.url = json.loads(path.read_text())["url"]
                    return
            time.sleep(0.1)
        raise RuntimeError(f"JupyterLab did not start:\n{self._log.read_text()}")

    def _stop_server(self):
        self._server.terminate()
        try:
            self._server.wait(20)
        except subprocess.TimeoutExpired:
            self._server.kill()

    def _note_request(self, request):
        if not request.url.startswith((self.url, "data:", "blob:")):
            self.outside_requests.append(request.url)

    def wait_for_kernel(self, name):
        self.page.wait_for_function(
            f"name => {_PANEL}?.context?.path === name && {_PANEL}.sessionContext.session?.kernel?.status === 'idle'",
            arg=name,
        )
        self.page.evaluate(f"key => {_PANEL}.node.setAttribute('data-notebook', key)", key := name.encode().hex())
        self.cells = self.page.locator(f"[data-notebook='{key}'] .jp-Cell")

    def _command(self, name, **arguments):
        """`evaluate` has no timeout of its own, so the command is started there and waited for here."""
        self.page.evaluate(
            """([name, args]) => {
                window.done = false;
                jupyterapp.commands.execute(name, args).finally(() => window.done = true);
            }""",
            [name, arguments],
        )
        self.page.wait_for_function("window.done")

    def _require_no_error(self, first_cell=0):
        outputs = self.page.evaluate(
            f"first => {_PANEL}.content.model.toJSON().cells.slice(first).flatMap(cell => cell.outputs ?? [])",
            first_cell,
        )
        errors = [line for output in outputs if output["output_type"] == "error" for line in output["traceback"]]
        assert not errors, "\n".join(errors)

    def run(self, code):
        """Runs `code` in a new cell, and returns the locator of its output. An exception fails the test."""
        position = self.page.evaluate(
            f"""source => {{
                const notebook = {_PANEL}.content, position = notebook.widgets.length;
                const cell = {{cell_type: "code", source, metadata: {{trusted: true}}}};
                notebook.model.sharedModel.insertCell(position, cell);
                notebook.deselectAll();
                return notebook.activeCellIndex = position;
            }}""",
            code,
        )
        self._command("notebook:run-cell")
        self._require_no_error(position)
        return self.cells.nth(position).locator(".jp-Cell-outputArea")

    def clear(self):
        """Back to the scratch notebook, with no cells. Its kernel lives on."""
        self._command("docmanager:open", path="scratch.ipynb")
        self.wait_for_kernel("scratch.ipynb")
        self.page.evaluate(f"{{ const m = {_PANEL}.content.model.sharedModel; m.deleteCellRange(0, m.cells.length) }}")
        self.page.wait_for_function(f"{_PANEL}.content.widgets.length === 1")

    def run_notebook(self, path):
        """Opens a copy of a notebook, on a kernel of its own, and runs all of it."""
        name = Path(shutil.copy(path, self.folder)).name
        self._command("docmanager:open", path=name)
        self.wait_for_kernel(name)
        self._command("notebook:run-all-cells")
        self._require_no_error()

    def double_click(self, name):
        """On a file of `folder`, in the file browser."""
        self._command("filebrowser:go-to-path", path=name)
        self.page.locator(".jp-DirListing-item").get_by_text(name, exact=True).dblclick()
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def reopen_on_a_new_kernel(self, name):
        """The open notebook, as it was last saved."""
        self.page.evaluate(f"async () => {{ const p = {_PANEL}; await p.sessionContext.shutdown(); p.dispose() }}")
        self._command("docmanager:open", path=name)
        self.wait_for_kernel(name)

    def set_theme(self, theme):
        """`"light"` or `"dark"`."""
        name = f"JupyterLab {theme.title()}"
        self._command("apputils:change-theme", theme=name)
        self.page.locator(f"body[data-jp-theme-name='{name}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def screenshot(self, locator, path=None):
        """A picture of one element, however tall, at laptop width."""
        self.page.set_viewport_size(LAPTOP | {"height": max(int(locator.bounding_box()["height"]) + 400, 800)})
        try:
            return locator.screenshot(path=path, animations="disabled")
        finally:
            self.page.set_viewport_size(LAPTOP)
