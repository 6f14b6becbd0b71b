import gc
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest


def pytest_collection_finish():
    gc.freeze()  # Else a tenth of the suite's time goes on searching the imported packages for garbage.


@pytest.fixture(scope="session")
def shared():
    """The folder of outside cases and data."""
    folder = Path(os.environ.get("BELIEFKIT_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no outside data at {folder}: set BELIEFKIT_DATA")
    return folder


@pytest.fixture(scope="session")
def host_cupy(tmp_path_factory):
    """A stand-in for CuPy that runs CUDA kernels on the processor."""
    compiler = shutil.which("c++")
    if compiler is None or sys.platform == "win32":
        pytest.skip("running CUDA C on the host needs a C++ compiler and POSIX")
    stand_in = runpy.run_path(str(Path(__file__).parent / "jit" / "host_cuda.py"))["stand_in"]
    return stand_in(compiler, tmp_path_factory.mktemp("cuda"))
