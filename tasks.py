"""Runs the demo, the tests, the linters or the benchmarks, or builds the manual. It needs Python 3.11 or later.

Each task first installs what it needs in .venv, or in the folder that VENV names.
"""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / os.environ.get("VENV", ".venv")
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")


def run(program: str, *arguments: str) -> None:
    if status := subprocess.call([BIN / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install(name: str, *arguments: str) -> None:
    """`pip install`, unless this step has run since pyproject.toml last changed."""
    stamp = VENV / f".{name}"
    if not (VENV / "pyvenv.cfg").exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    if not stamp.exists() or stamp.stat().st_mtime < (ROOT / "pyproject.toml").stat().st_mtime:
        print(f"pip install {' '.join(arguments)}", flush=True)
        run("python", "-m", "pip", "install", "--quiet", *arguments)
        stamp.touch()


def install_groups(name: str, *arguments: str) -> None:
    install("pip", "pip>=25.1")  # For --group.
    install(name, *arguments)


def install_tools() -> None:
    install_groups("test", "--editable", ".[space,explore,logs]", "--group", "test", "--group", "lint")


def demo(*options: str) -> None:
    install("base", "--editable", ".")
    run("beliefkit", "demo", *options)


def test(*options: str) -> None:
    install_tools()
    os.environ["OMP_NUM_THREADS"] = "1"  # Each core already has a pytest worker.
    run("python", "-m", "pytest", "-q", "-n", "auto", "--dist", "loadfile", *options)


def lint() -> None:
    install_tools()
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("mypy")
    run("lint-imports")


def docs() -> None:
    install_groups("docs", "--group", "docs")
    site = ROOT / "build/site"
    shutil.rmtree(site, ignore_errors=True)
    # A fresh environment, since an incremental build would miss a link to a heading that has gone.
    strict = "--quiet", "--fresh-env", "--fail-on-warning"
    run("sphinx-build", *strict, "--conf-dir", "docs", "--doctree-dir", "build/doctrees", ".", str(site))
    print((site / "index.html").as_uri())


def bench(*names: str) -> None:
    install_tools()
    install("bench", "--prefer-binary", "--group", "bench")  # A newer release may lack a wheel for this system.
    install("particles", "--no-deps", "particles")  # It pins an old NumPy that it does not need.
    for name in names or ("gaussian_filters", "particle_filters", "laser", "epidemic", "discrete", "waiting"):
        run("python", f"benchmarks/{name}.py")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (demo, test, lint, docs, bench)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="for the demo or pytest, or names of benchmarks")
    given = parser.parse_args()
    if given.task in ("lint", "docs") and given.options:
        parser.error(f"{given.task} takes no options")
    tasks[given.task](*given.options)
