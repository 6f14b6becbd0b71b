"""What a step's inputs mean inside a function, compiled or not."""

import warnings

import numpy as np
import pytest

import beliefkit as bk

GRID, COSTS = np.arange(9.0).reshape(3, 3) ** 2, {(0, 1): 5.0, (2, 1): 7.0}


def tracker_of(function, compiled):
    def called_back(x, k):
        np.fft.fft(x)
        return function(x, k)

    warnings.simplefilter("error" if compiled else "ignore", bk.CompileWarning)
    return bk.ExtendedKalmanFilter(bk.Model(bk.Motion(function if compiled else called_back), bk.Sensor(1, 1)))


@pytest.mark.parametrize("compiled", [True, False])
def test_a_tuple_picks_a_cell_and_a_list_picks_rows(compiled):
    tracker, start = tracker_of(lambda x, k: x + GRID[k].sum(), compiled), bk.Gaussian(0, 1)
    for k in 2 * [[0, 1], (0, 1), np.array([2, 1]), (2, 1)]:
        assert tracker.predict(start, k=k).mean == GRID[k].sum()
    cells = [(0, 1), (2, 1)]
    assert tracker.run(start, [None, None], k=cells).mean[-1] == 50
    assert tracker.run_many(start, np.full((2, 2), np.nan), k=[cells, cells]).mean[1, -1] == 50


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, k: x + (k * 2)[0] + (0.5 * k).sum() + k.max() - (-k)[1], 8.5),
        (lambda x, k: x + (x[0] + k) @ k + np.linalg.norm(k) ** 2 + len(k + k), 12),
        (lambda x, k: x + GRID[k[::-1]] + GRID[np.asarray(k), 0].sum() + GRID[k[0], k[1]], 25 + 45 + 49),
        (lambda x, k: x + (10 if k == (2, 1) else 0) + (k > 1).sum() + (k != (2, 1)), 11),
        (lambda x, k: x + COSTS[k], 7),
    ],
)
def test_a_tuple_computes_as_an_array(function, expected, compiled):
    assert tracker_of(function, compiled).predict(bk.Gaussian(0, 1), k=(2, 1)).mean == pytest.approx(expected)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("k", [[3, 5], np.array([3, 5], np.uint8), np.array([3, 5], np.float32)])
def test_numbers_arrive_as_a_wide_array(k, compiled):
    assert tracker_of(lambda x, k: x + (k * 1)[0] - k[1], compiled).predict(bk.Gaussian(0, 1), k=k).mean == -2
