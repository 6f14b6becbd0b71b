"""Edits to what a function has captured, however deep they lie, are seen at the next call."""

from dataclasses import dataclass

import numpy as np
import pytest

import beliefkit as bk


@dataclass
class Beacon:
    place: float

    def __add__(self, other):
        return self.place + other.place


def model_of(function):
    return bk.Model(bk.Motion(1, 1), bk.Sensor(function, 1)).compile()


def assert_follows(function, edit):
    model, x = model_of(function), np.ones(1)
    before = model.observe(x)
    edit()
    assert not np.array_equal(model.observe(x), before)
    np.testing.assert_array_equal(model.observe(x), np.ravel(function(x)))


def test_objects_in_an_array():
    beacons, settings = np.array([Beacon(0.0), Beacon(10.0)]), np.array([{"gains": [1.0]}])
    ragged = np.array([np.ones(1), np.ones(2)], object)
    assert_follows(lambda x: [x[0] - each.place for each in beacons], lambda: setattr(beacons[1], "place", 20.0))
    assert_follows(lambda x: x - beacons[0].place, lambda: beacons.fill(Beacon(5.0)))
    assert_follows(lambda x: x * settings[0]["gains"][-1], lambda: settings[0]["gains"].append(3.0))
    assert_follows(lambda x: x * np.concatenate(ragged), lambda: ragged[1].fill(2))
    with pytest.warns(bk.CompileWarning, match="array of objects"):
        assert_follows(lambda x: x * np.sum(beacons), lambda: setattr(beacons[1], "place", 7.0))


def test_cells_and_names_of_a_table():
    pd = pytest.importorskip("pandas")
    table, series = pd.DataFrame({"place": [np.zeros(1)], "gains": [[1.0]]}), pd.Series([1.0], name="m")
    assert_follows(lambda x: x - table.place[0], lambda: table.place[0].fill(9))
    assert_follows(lambda x: x * table.loc[0, "gains"][-1], lambda: table.gains[0].append(2.0))
    assert_follows(lambda x: x * len(series.name), lambda: setattr(series, "name", "km"))
    assert_follows(lambda x: x * (series.index.name is None), lambda: setattr(series.index, "name", "row"))


def test_the_order_of_a_dict():
    marks = {"a": 0.0, "b": 10.0}
    assert_follows(lambda x: x - list(marks.values()), lambda: marks.update(a=marks.pop("a")))


@pytest.mark.parametrize("read", [np.loadtxt, np.genfromtxt, lambda name: np.fromfile(name, sep=" ")])
def test_a_file_is_no_constant(read, tmp_path):
    name = str(tmp_path / "gain.txt")
    np.savetxt(name, [1.0])
    with pytest.warns(bk.CompileWarning, match="a file"):
        assert_follows(lambda x: x * read(name), lambda: np.savetxt(name, [3.0]))


NAMELESS = """
import numpy as np

class Lens:
    gain = 2.0
    def __call__(self, x):
        return self.gain * np.append(x, np.array([np.cos(x[0])]))

lens, gains = Lens(), [2.0]
def by_function(x): return gains[0] * np.append(x, np.array([np.cos(x[0])]))
def by_class(x): return Lens()(x)
"""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["by_function", "by_class", "lens"])
def test_code_whose_globals_have_no_name_compiles_and_is_watched(name):
    scope = {}
    exec(NAMELESS, scope)
    assert_follows(scope[name], lambda: exec("gains[0] = Lens.gain = 3.0", scope))
