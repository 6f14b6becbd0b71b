import re
import typing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from beliefkit.cli.demo import Name


def numbers(line):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", line)]


def rows(text, start):
    return [numbers(line) for line in text.splitlines() if line.strip().startswith(start)]


@pytest.fixture
def demo(command):
    def run(*name):
        outcome = command("demo", *name)
        assert (outcome.status, outcome.err) == (0, "")
        with Image.open(f"{name[0] if name else 'buoy'}.png") as picture:
            assert np.asarray(picture.convert("L")).std() > 10
        return outcome.out

    return run


def test_every_demo_is_tested_here():
    assert all(f'demo("{name}")' in Path(__file__).read_text() for name in typing.get_args(Name)[1:])


def test_with_no_name_the_buoy_is_tracked_better_than_by_its_sensor(demo):
    text = demo()
    (raw,), (filtered,) = rows(text, "RMS")
    assert filtered < 0.6 * raw and "0.914 m" in text


@pytest.mark.portability
def test_the_tram_prints_the_textbooks_arithmetic(demo):
    text = demo("tram")
    assert rows(text, "normalizer")[:2] == [[0.491667], [0.490339]]
    assert rows(text, "prediction")[1][:4] == [0.046, 0.034, 0.046, 0.141]
    assert rows(text, "likelihood")[0][:3] == [0.2, 0.2, 0.9]
    assert rows(text, "posterior")[1][5:] == [0.23, 0.075, 0.055, 0.009, 0.21, 0.012, 0.21]


def test_the_lights_posterior_is_prediction_times_likelihood_over_normalizer(demo):
    text = demo("light")
    predicted, likely, total, after = (
        np.array(rows(text, name)) for name in ("prediction", "likelihood", "normalizer", "posterior")
    )
    np.testing.assert_allclose(predicted * likely / total, after, atol=2e-6)
    assert after[-1].tolist() == [0.666579, 0.333421]


def test_the_orbit_risk_ends_at_the_known_belief(demo):
    text = demo("orbit-risk")
    assert rows(text, "posterior")[-1] == [0.004676, 0.077241, 0.499432, 0.41865] and "-7.781973" in text


def test_the_kayak_prints_the_first_step_and_the_steady_state(demo):
    text = demo("kayak")
    assert rows(text, "corrected")[0] == pytest.approx([43 / 14, 20 / 7], abs=1e-4)
    assert rows(text, "In the long run")[0] == pytest.approx([(17**0.5 - 1) / 2, 0.390388], abs=1e-6)


def test_the_rover_goes_from_a_ring_through_two_clusters_to_its_place(demo):
    ring, split, after, end = (numbers(line) for line in demo("rover").splitlines()[1:5])
    assert ring + end == pytest.approx([5.05, 2, 8.99], abs=0.15)
    assert 0.3 < split[0] < 0.7 and after[0] > 0.9


@pytest.mark.portability
def test_the_satellite_is_kept_by_default_and_lost_by_plain_reweighting(demo):
    text = demo("satellite")
    assert rows(text, "300 particles")[0][0] < 0.02 and rows(text, "300, plain")[0][0] > 0.1


def test_the_resamplers_are_unbiased_and_multinomial_varies_as_a_binomial_does(demo):
    text = demo("resampling")
    table = np.array([rows(text, name)[0] for name in ("systematic", "stratified", "residual", "multinomial")])
    weights = np.random.default_rng(0).dirichlet(np.ones(30))
    assert (np.diff(table[:, 0]) > 0).all() and table[:, 1].max() < 0.15
    assert table[3, 0] == pytest.approx(np.mean(30 * weights * (1 - weights)), abs=0.03)


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "must end in .png"), ("nowhere/a.png", "no such folder")])
def test_a_picture_that_cannot_be_saved_is_refused_first(command, name, cause):
    outcome = command("demo", "-o", name)
    assert cause in outcome.error and not outcome.out


def test_the_agent_in_the_dark_visits_the_light_before_it_stops_at_home(demo):
    positions = [int(line.split()[1]) for line in demo("light-dark").splitlines() if "+/-" in line]
    assert 10 in positions[:-1] and positions[-1] == 0
