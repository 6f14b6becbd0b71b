from importlib.util import find_spec

import numpy as np
import pytest

import beliefkit as bk

collect_ignore_glob = [] if find_spec("torch") and find_spec("gymnasium") else ["test_*.py"]


@pytest.fixture(scope="session")
def tiger():
    even = np.full((2, 2), 0.5)
    return bk.DiscreteModel(
        {"listen": np.eye(2), "left": even, "right": even},
        {"listen": [[0.85, 0.15], [0.15, 0.85]], "left": even, "right": even},
        reward={"listen": -1, "left": [-100, 10], "right": [10, -100]},
        discount=0.95,
    )


@pytest.fixture(scope="session")
def corridor():
    """The second cell shows which door pays. Two cells later comes the choice, worth 0.9**3 with memory."""
    forward = np.zeros((9, 9))
    forward[np.arange(9), np.minimum(np.arange(9) + 2, 8)] = 1
    left, right = np.zeros((2, 9))
    left[6:8], right[6:8] = [1, -1], [-1, 1]
    return bk.DiscreteModel(
        forward,
        np.eye(4)[[2, 2, 0, 1, 2, 2, 3, 3, 2]],
        reward={"left": left, "right": right},
        discount=0.9,
        start={0: 0.5, 1: 0.5},
    )
