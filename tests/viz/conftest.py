import os
import runpy
import shutil
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("agg")

command = runpy.run_path(str(Path(__file__).parents[1] / "cli/conftest.py"))["command"]

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture
def board(command, monkeypatch):
    """What `beliefkit explore` would serve: a function that makes the board for a tab."""
    server = pytest.importorskip("beliefkit.viz.explorer.server", exc_type=ImportError)

    def make(*arguments, files=None):
        served = []
        with monkeypatch.context() as patch:
            patch.setattr(server, "serve", lambda board, *_: served.append(board))
            outcome = command("explore", *arguments, files=files)
        assert served, outcome.err
        return served[0]

    return make


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not program:
        pytest.skip("no Chromium on PATH: install it, or set CHROMIUM to its path")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program, args=[*FLAGS.split(), "--disable-sync"])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A tab that fails the test if a script throws, a dialog opens, or anything is asked of another machine."""
    tab, faults = browser.new_page(viewport={"width": 1280, "height": 950}), []
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.route(
        lambda url: not url.startswith(("http://127.0.0.1:", "file:", "data:")),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield tab
    tab.close()
    assert not faults
