import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of outside cases and data."""
    folder = Path(os.environ.get("BELIEFKIT_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no outside data at {folder}: set BELIEFKIT_DATA")
    return folder
