"""Pictures that stay readable and true: wild readings, fast angles, unrelated units and rotations."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import beliefkit as bk
from beliefkit.viz import attitude, outliers, planes
from beliefkit.viz.demos import examples
from beliefkit.viz.experiment import Experiment
from beliefkit.viz.scenario import Scenario

START = bk.Gaussian([0, 0], 1)


def wild(**options):
    model = bk.Model(bk.Motion(np.eye(2), 0.1), bk.Sensor(np.eye(2), 1, **options), ["x", "y"])
    seen = model.simulate(START, 40, rng=0)[1]
    seen[20, 1] = 9999
    return model, seen


def test_a_rejected_reading_flattens_no_picture_and_is_marked_at_the_edge():
    model, seen = wild(gate=0.9999)
    run = bk.KalmanFilter(model).run(START, seen)
    axes = bk.plot_estimate(run, "y", readings=seen), bk.plot_innovations(run, 1), bk.plot_track(run, readings=seen)
    for ax in axes:
        (mark,) = (line for line in ax.lines if line.get_label() in ("outlier", "rejected"))
        bottom, top = ax.get_ylim()
        assert top - bottom < 20 and (bottom + top) / 2 < np.nanmax(mark.get_ydata()) <= top
    numbers = [[float(number) for number in text.get_text().split(",")] for ax in axes for text in ax.texts]
    expected = [9999], [9999 - run.mean[19, 1]], seen[20]
    assert numbers == [pytest.approx(each, rel=1e-5) for each in expected]


@pytest.mark.parametrize("make", [bk.KalmanFilter, lambda model: bk.EnsembleKalmanFilter(model, rng=0)])
def test_the_words_for_a_correction_fit_the_filter_and_a_reading_in_other_units(make):
    pytest.importorskip("bokeh")
    from beliefkit.viz.explorer.filter_board import board_for

    tracker = make(bk.Model(bk.Motion(1, 1), bk.Sensor(10, 100)))
    board = board_for(Experiment(Scenario("", tracker, bk.Gaussian([0], 2), {"observations": [40.0, 0.0]})))
    words = "moves 75% of the way" if tracker.rng is None else "all keep the same weight"
    assert words in board.show_step(0, 2, 0)[0]


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize("options", [{}, {"gate": 0.9999}])
@pytest.mark.parametrize("make", [bk.KalmanFilter, lambda model: bk.ParticleFilter(model, 100, rng=0, rescue=False)])
def test_only_the_wild_reading_is_blamed(make, options):
    model, seen = wild(**options)
    scenario = Scenario("", make(model), START, {"observations": seen}, columns={None: ["a", "b"]})
    (sentence,) = outliers.described(Experiment(scenario).run, scenario, 5)
    assert sentence.startswith("step 20: ") and "b = 9999" in sentence and ("rejected" in sentence) == bool(options)


@pytest.mark.parametrize("noise", [1, 3])
def test_a_discrete_filters_wild_reading_is_named_whether_or_not_its_noise_is_right(noise):
    model = bk.DiscreteModel([[0.9, 0.1], [0.1, 0.9]], lambda z: -0.5 * (z - np.array([0, 5])) ** 2)
    seen = np.repeat([0, 5], 150) + noise * np.random.default_rng(0).normal(size=300)
    seen[20] = 99
    scenario = Scenario("", bk.DiscreteFilter(model), model.start, {"observations": seen})
    assert list(outliers.described(Experiment(scenario).run, scenario, 5)) == ["step 20: 99; the filter used it."]


def test_an_angle_that_turns_too_fast_to_unwrap_is_drawn_as_it_is():
    pytest.importorskip("bokeh")
    from beliefkit.viz.explorer.filter_board import board_for

    board = board_for(experiment := Experiment(examples.satellite()))
    board.show_timelines(0)
    drawn = board.timelines[0].figure.select_one({"name": "estimate angles"}).data["y"]
    assert float(board.show_step(7, 2, 0)[1][-1].split()[2]) == pytest.approx(drawn[7], abs=1e-4)
    board.show_step(3, 1, 0)  # The belief a moment ago is far away, and the next one is 80 times as tall.
    frame, shown = (
        board.snapshots[-1].figure.select_one({"name": f"belief {name}"}).data for name in ("frame", "shown")
    )
    assert np.ptp(frame["x"]) < 2 * np.ptp(shown["xs"]) and max(frame["y"]) < 2 * np.max(shown["ys"])
    np.testing.assert_array_equal(bk.plot_estimate(experiment.run).lines[0].get_ydata(), drawn)


@pytest.mark.parametrize(
    ("names", "pair"),
    [
        ("x vx y vy", [0, 2]),
        ("north east", [1, 0]),
        ("heading pos_x pos_y", [1, 2]),
        ("x0 x1 vx0 vx1", [0, 1]),
        ("x0 x1", None),
        ("x vx", None),
        ("qx qy", None),
        ("temperature pressure", None),
    ],
)
def test_only_a_position_has_a_path(names, pair):
    assert planes.place(names.split()) == pair


@pytest.mark.parametrize(
    ("names", "aspect"), [("vx,vy", 1), ("near (m),far (m)", 1), ("x (m),speed (m/s)", "auto"), ("volts,amps", "auto")]
)
def test_only_components_of_one_unit_share_a_scale(names, aspect):
    assert bk.plot_belief(START, names=names.split(",")).get_aspect() == aspect


def test_a_rotations_angles_have_the_spread_of_its_draws():
    quaternion = Rotation.from_euler("xyz", [0.3, 1.0, -2.0]).as_quat()
    belief = bk.Gaussian([5, *quaternion], 1e-4 * (np.diag([1, 2, 3, 4]) + 1), rotations=[1])
    run = attitude.in_angles(bk.Run(bk.Step(), belief, belief.mean[None], belief.cov[None], rotations=[1]))
    draws = attitude.points(belief.space, belief.sample(50_000, rng=0))
    assert run.names == ["x0", "roll (rad)", "pitch (rad)", "yaw (rad)"]
    np.testing.assert_allclose(run.mean[0], [5, 0.3, 1.0, -2.0])
    np.testing.assert_allclose(run.cov[0], np.cov(draws.T), atol=0.03 * run.cov.max())
