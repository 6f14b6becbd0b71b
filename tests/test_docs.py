"""The manual's examples run, its links lead somewhere, and its reference is current."""

import csv
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# What a page that mentions each of these needs beyond the plain install.
EXTRAS = {"space": ("erfa", "sgp4"), "neural": ("torch", "gymnasium"), "filterpy": ("filterpy",), "dask": ("dask",)}


def read(page):
    return page.read_text(encoding="utf-8")


def need_extras(code):
    for word, modules in EXTRAS.items():
        if re.search(rf"^\s*(import|from) .*\b{word}\b", code, re.MULTILINE):
            for module in modules:
                pytest.importorskip(module)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(read(page))], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    text, names = read(page), {"__name__": "__main__"}
    need_extras("".join(EXAMPLE.findall(text)))
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    for block in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # So that a traceback names the page's own line.
        exec(compile(padding + block[1], str(page), "exec"), names)
    pytest.importorskip("matplotlib.pyplot").close("all")


def test_each_job_in_the_gallery_leads_to_an_example():
    links = re.findall(r"^\| !\[.*\*\*\[.*?\]\((\S+?\.md)", read(ROOT / "docs/index.md"), re.MULTILINE)
    assert len(links) == len(list(ROOT.glob("docs/images/gallery/*.png")))
    assert all(EXAMPLE.search(read(ROOT / "docs" / link)) for link in links)


def without_code(page):
    return re.sub(r"^```.*?^```$", "", read(page), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_within_the_manual_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`.*?`", "", without_code(page))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


@pytest.mark.parametrize(
    "package", ["beliefkit", "beliefkit.testing", "beliefkit.models.imu", "beliefkit.space", "beliefkit.neural"]
)
def test_the_api_reference_is_current(package):
    need_extras(f"import {package}")
    section = runpy.run_path(str(ROOT / "docs/make_api.py"))["section"](package)
    current = section in read(ROOT / "docs/api.md")
    assert current, "run: python docs/make_api.py"


def test_the_manuals_fading_filter_is_a_model_file_for_the_command(tmp_path):
    model, log = tmp_path / "fading.py", tmp_path / "log.csv"
    model.write_text(EXAMPLE.search(read(ROOT / "docs/own.md"))[1])
    log.write_text("observation\n" + "".join(f"{step // 10 + step % 2}\n" for step in range(60)))

    def command(*arguments):
        return subprocess.check_output([sys.executable, "-m", "beliefkit", *arguments, model, log], text=True)

    second = list(csv.DictReader(command("track").splitlines()))[1]
    variance = 1.1 * 110 / 111
    assert float(second["x0"]) == pytest.approx(variance / (variance + 1), rel=1e-5)
    assert float(re.search(r"'fading': ([\d.]+)", command("fit"))[1]) > 1.1
