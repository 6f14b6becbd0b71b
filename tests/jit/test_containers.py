"""Lists of a traced length, tables of pandas, and other things that real models hold."""

import dataclasses
import datetime
import logging
import math

import numpy as np
import pandas as pd
import pytest

from beliefkit.jit.ir.evaluation import Evaluator
from beliefkit.jit.trace.recording import Untraceable
from beliefkit.jit.trace.tracer import trace
from tests.jit.agreement import assert_agrees, traced

FORMS = {"": ((4,), "f")}
STATES = np.random.default_rng(3).uniform(-1, 1, (12, 4))
PLACES = np.random.default_rng(0).uniform(-2, 2, (14, 2)).tolist()


def in_sight(x, reach=1.7):
    seen = []
    for number, (east, north) in enumerate(PLACES):
        if (distance := math.hypot(east - x[0], north - x[1])) < reach:
            seen.append({"number": number, "distance": distance})
    return seen


def ranges(x, reach=1.7):
    return [place["distance"] for place in in_sight(x, reach)]


def nearest(x):
    best = None
    for place in in_sight(x):
        if best is None or place["distance"] < best["distance"]:
            best = place
    return best["distance"], best["number"]


def by_index(x):
    found, total = ranges(x), 0.0
    for i in range(len(found)):
        total += found[i] * i
    return total


def either_branch(x):
    found = []
    for east, north in PLACES:
        if east > x[0]:
            found.append(east * x[1])
            found += [north]
        elif north > x[1]:
            found.append(north * x[2])
    return len(found), found[0], found[-2], sum(found)


def until_far(x):
    total = 0.0
    for distance in ranges(x):
        if distance > 1.5:
            break
        total += distance
    return total


LISTS = {
    "a search": nearest,
    "a loop over indices": by_index,
    "appends in either branch": either_branch,
    "a loop that breaks": until_far,
    "builtins": lambda x: (len(r := ranges(x)), sum(r), min(r), max(r), r[0], r[-1]),
    "a key": lambda x: max(in_sight(x), key=lambda place: place["distance"])["number"] * x,
    "NumPy": lambda x: (np.mean(ranges(x)), np.sum(np.exp(-np.array(ranges(x)) * x[2]))),
    "rows": lambda x: np.mean([place for place in PLACES if place[0] > x[0]], axis=0) * x[1],
    "a generator": lambda x: sum(east * x[1] for east, _ in PLACES if east > x[0]),
    "often empty": lambda x: (min(r) if (r := ranges(x, 0.5)) else 9.0, sum(r), np.sum(r), max(r, default=-1.0)),
    "zip": lambda x: sum([a * b for a, b in zip(ranges(x), x, strict=False)]),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_may_grow_under_many_conditions(name):
    assert_agrees(LISTS[name], STATES)


def test_an_index_past_a_filtered_list_is_a_fault():
    compiled = traced(lambda x: ranges(x)[7])
    faults = [compiled(x).fault for x in STATES]
    assert faults == [len(ranges(x)) < 8 for x in STATES] and 0 < sum(faults) < len(faults)


@pytest.mark.parametrize("use", [lambda r, x: r.sort() or r[0], lambda r, x: len(int(x[0] + 2) * r)])
def test_what_a_filtered_list_does_not_model_is_refused(use):
    with pytest.raises(Untraceable, match="length depends"):
        trace(lambda x: use(ranges(x), x), FORMS)


TABLE = pd.DataFrame({"charge": [-1.0, 0.0, 1.0], "volts": [3.0, 3.6, 4.2]}, index=[5, 1, 0])
SETTINGS = pd.Series({"name": "cell", "gain": 2.0, "offset": 0.5})
TABLES = {
    "labels": lambda x: x * SETTINGS.gain + SETTINGS["offset"] + TABLE.loc[1, "volts"] + TABLE.volts[0],
    "columns": lambda x: (np.interp(x[0], TABLE["charge"], TABLE.volts), x[1] * TABLE.values[:, 1], len(TABLE)),
    "rows": lambda x: [row.volts * x[0] for row in TABLE.itertuples()] + [r.volts for _, r in TABLE.iterrows()],
    "constants": lambda x: np.polyval(np.polyfit(TABLE.charge, TABLE.volts, 1), x) / TABLE.volts.max(),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_pandas_is_read(name):
    assert_agrees(TABLES[name], STATES)


def test_an_edit_to_a_table_of_pandas_is_noticed_and_none_is_made():
    table = TABLE.copy()
    found = trace(lambda x: x * table.volts.iloc[0], FORMS)
    assert found.fresh()
    table.loc[5, "volts"] = 1.0
    assert not found.fresh()
    for function in (lambda x: x * table.pop("volts").sum(), lambda x: x[:3] - table.volts):
        with pytest.raises(Untraceable):
            trace(function, FORMS)
    assert "volts" in table


@dataclasses.dataclass
class Gains:
    low: float
    high: float = dataclasses.field(default=3.0, metadata={"scale": 2})


def test_a_dataclass_has_its_fields():
    def weighed(gains):
        return sum(getattr(gains, each.name) * each.metadata.get("scale", 1) for each in dataclasses.fields(gains))

    captured = Gains(0.5)
    assert_agrees(lambda x: (weighed(Gains(x[0])), x[1] * weighed(captured)))


def test_dates_are_constants():
    launch = datetime.datetime(2020, 1, 1, 12)
    assert_agrees(lambda x: x * (launch - datetime.datetime(2019, 12, 30)).total_seconds() / 1e5)


def test_a_message_compiles_only_while_it_is_not_logged():
    logger = logging.Logger("model", logging.INFO)

    def chatty(x):
        logger.debug(f"at {x[0]:.2f} of {x}")
        return x * x

    found = trace(chatty, FORMS)
    assert Evaluator(found.constants).sweep(found.program, [1.0, 2.0, 3.0, 4.0]).outputs == [1, 4, 9, 16]
    with pytest.raises(Untraceable, match="text"):
        trace(lambda x: chatty(x) * len(str(x[0])), FORMS)
    logger.isEnabledFor = lambda level: True
    assert not found.fresh()


CELLS = np.random.default_rng(0).uniform(size=(110, 110))
MAPS = {
    "a list": (CELLS.ravel().tolist(), lambda cells, i, j: cells[110 * i + j] + cells[-j] + cells[3] / len(cells)),
    "a tuple": (tuple((CELLS.ravel() * 9).astype(np.int8)), lambda cells, i, j: cells[110 * i + j]),
    "a dict": (dict(enumerate(CELLS.flat)), lambda cells, i, j: cells[110 * i + j] + cells.get(j - 50, 2.0)),
    "a dict by pairs": (dict(np.ndenumerate(CELLS)), lambda cells, i, j: cells[i, j] + ((i + 60, j) in cells)),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_large_container_of_numbers_is_a_table(name):
    cells, look_up = MAPS[name]

    def function(x):
        return x[2] * look_up(cells, int(50 * x[0] + 55), int(50 * x[1] + 55))

    assert_agrees(function, STATES)
    assert traced(function)([9, 0, 0, 0]).fault


def test_an_edit_to_a_large_container_is_noticed():
    for cells in (CELLS.ravel().tolist(), dict(enumerate(CELLS.flat))):
        found = trace(lambda x, cells=cells: cells[int(x[0])], FORMS)
        assert found.fresh()
        cells[77] = cells[78]
        assert not found.fresh()
