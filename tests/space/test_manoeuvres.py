import csv
import json

import numpy as np
import pytest

from beliefkit import ModelError
from beliefkit.space import ElementSet, find_manoeuvres, read_elements
from beliefkit.space.orbit.elements import MU

DAY = np.timedelta64(1, "D")
START = np.datetime64("2024-01-01", "ns")


def history(seed, burn=60.0, turn=0.0):
    """200 days of an orbit that sinks 2 m a day, with a burn on day 80 and a change of plane on day 150."""
    rng, day = np.random.default_rng(seed), np.arange(200)
    axis = 7e6 - 2 * day + burn * (day >= 80) + rng.normal(0, 0.5, 200)
    inclination = 98 + turn * (day >= 150) + rng.normal(0, 1e-4, 200)
    motion = np.sqrt(MU / axis**3) * 86400 / (2 * np.pi)
    return [ElementSet("SAT", 1, START + i * DAY, motion[i], 0, inclination[i], 0, 0, 0) for i in day]


@pytest.mark.parametrize("seed", range(5))
def test_a_burn_and_a_change_of_plane_are_found_and_nothing_else(seed):
    burn, turn = find_manoeuvres(history(seed, turn=0.01)[::-1])
    assert burn.after < START + 80 * DAY == burn.alarm and burn.change == pytest.approx(60, abs=3)
    assert (turn.element, turn.alarm) == ("inclination", START + 151 * DAY)
    assert not find_manoeuvres(history(seed, burn=0))


def test_too_short_a_history_is_refused():
    with pytest.raises(ModelError, match="history: has 5 epochs"):
        find_manoeuvres(history(0)[:5])


def test_no_alarm_depends_on_later_data(data):
    sets = read_elements(data / "manoeuvres/Sentinel-6A.tle")
    found = find_manoeuvres(sets)
    for count, manoeuvre in enumerate(found, 1):
        assert find_manoeuvres([s for s in sets if s.epoch <= manoeuvre.alarm]) == found[:count]


def test_the_command_scores_well_against_the_operators_logs(data, shell):
    labels, scores, delays = list(csv.DictReader((data / "manoeuvres/manoeuvres.csv").open())), [], []
    for path in (data / "manoeuvres").glob("*.tle"):
        epochs = [s.epoch for s in read_elements(path)]
        own = sorted(
            (np.datetime64(row["benchmark_label"]), np.datetime64(row["start_utc"]))
            for row in labels
            if row["satellite"] == path.stem
        )
        own = [label for label in own if min(epochs) <= label[0] <= max(epochs)]
        alarms = [
            np.datetime64(row["alarm"][:-1]) for row in json.loads(shell("manoeuvres", path, "--format", "json")[1])
        ]
        left = list(own)
        for alarm in alarms:
            if match := next((label for label in left if abs(label[0] - alarm) <= 3 * DAY), None):
                left.remove(match)
                delays.append((alarm - match[1]) / DAY)
        scores.append(2 * (len(own) - len(left)) / (len(own) + len(alarms)))
    assert len(scores) == 11 and np.mean(scores) >= 0.70 and np.median(delays) < 2.2
