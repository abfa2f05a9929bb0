"""A real JupyterLab, set up as `python start.py` sets it up, and a learner's hands on it."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import time

import requests
from playwright.sync_api import expect

from tools.project import ROOT

PATIENCE = 180_000
SESSION = "jupyterapp.shell.currentWidget.sessionContext"
CELLS = "jupyterapp.shell.currentWidget.content.widgets"


@contextlib.contextmanager
def jupyter_lab(folder):
    """Yield a function from a file's name to its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    environment = os.environ | {
        "ADVHELPERS_RECORD": "",
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(folder / ".config"),
        "JUPYTER_DATA_DIR": str(folder / ".data"),
    }
    command = [sys.executable, "-m", "jupyterlab", "--config", ROOT / "tools/book/jupyter_lab.json"]
    command += ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
    command += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--LabApp.expose_app_in_browser=True", "--log-level=WARN"]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            for _ in range(300):
                try:
                    requests.get(f"http://127.0.0.1:{port}/api", timeout=10)
                    break
                except requests.ConnectionError:
                    time.sleep(0.2)
            yield lambda name: f"http://127.0.0.1:{port}/lab/tree/{name}?token={token}&reset"
        finally:
            server.terminate()


class Learner:
    def __init__(self, browser, address):
        self.page, self.address = browser.new_page(), address
        self.page.set_viewport_size({"width": 1400, "height": 1100})
        self.page.set_default_timeout(PATIENCE)
        self.page.on("dialog", lambda dialog: dialog.accept())

    def open(self, name):
        self.page.goto(self.address(name))
        self.wait_for_the_kernel()

    def wait_for_the_kernel(self):
        self.wait_for(f"{SESSION}.ready.then(() => {SESSION}.session.kernel.info)")
        self.page.get_by_text("| Idle").wait_for()

    def wait_for(self, promise):
        self.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext")
        late = f"new Promise((_, fail) => setTimeout(fail, {PATIENCE}, 'It took too long.'))"
        self.page.evaluate(f"Promise.race([{promise}, {late}]).then(() => null)")

    def command(self, name):
        self.wait_for(f"jupyterapp.commands.execute('{name}')")

    def kernel(self, action):
        self.wait_for(f"{SESSION}.{action}")

    def cells(self):
        return self.page.evaluate(f"{CELLS}.map(cell => cell.model.toJSON())")

    def number(self, text):
        return next(n for n, cell in enumerate(self.cells()) if text in cell["source"])

    def edit(self, old, new):
        number = self.number(old)
        source = self.cells()[number]["source"].replace(old, new)
        self.page.evaluate(f"text => {CELLS}[{number}].model.sharedModel.setSource(text)", source)

    def go_to(self, text):
        """Select the first cell that holds the text, and return its outputs."""
        self.page.evaluate(
            """async number => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = number;
                await notebook.scrollToItem(number, "end");
            }""",
            self.number(text),
        )
        return self.page.locator(".jp-Cell.jp-mod-active:visible .jp-OutputArea")

    def run(self, text, command="notebook:run-cell"):
        self.go_to(text)
        self.command(command)
        return self.go_to(text)

    def printed(self):
        outputs = [output for cell in self.cells() for output in cell.get("outputs", [])]
        assert not [output["evalue"] for output in outputs if output["output_type"] == "error"]
        return "".join(output.get("text", "") for output in outputs)


def shows(place, text):
    expect(place).to_contain_text(text, use_inner_text=True, timeout=PATIENCE)
