import base64
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import beliefkit as bk
from beliefkit.viz import shapes
from beliefkit.viz.demos import examples

WALK = bk.Model(bk.Motion(1, noise_cov=1), bk.Sensor(1, noise_cov=4, gate=0.9999), states=["depth"])
START = bk.Gaussian([0], 9)


def labelled(ax, label):
    return [artist for artist in (*ax.lines, *ax.patches) if artist.get_label().startswith(label)]


def walk(steps):
    truth, seen = WALK.simulate(START, steps, rng=1)
    return bk.KalmanFilter(WALK).run(START, seen), truth, seen


@pytest.mark.parametrize("seed", range(5))
def test_an_ellipse_is_a_contour_that_holds_its_level_in_any_units(seed):
    rng = np.random.default_rng(seed)
    root, units, level = rng.normal(size=(2, 2)), 10.0 ** rng.integers(-9, 9, 2), rng.uniform(0.1, 0.99)
    belief = bk.Gaussian(units, root @ root.T * np.outer(units, units))
    offsets = (bk.plot_belief(belief, level=level).lines[0].get_xydata() - belief.mean) / units
    distances = np.sum(np.linalg.solve(root, offsets.T) ** 2, axis=0)
    np.testing.assert_allclose(distances, stats.chi2.ppf(level, 2), rtol=1e-6)


@pytest.mark.parametrize(
    "belief",
    [
        bk.Gaussian([3], 4),
        bk.Uniform([1], [5]),
        bk.Mixture([bk.Gaussian([0], 0.01), bk.Gaussian([4], 9)], [0.25, 0.75]),
        bk.Particles(np.linspace(-7, 13, 4001), stats.norm.pdf(np.linspace(-7, 13, 4001), 3, 2)),
    ],
)
def test_a_density_has_unit_area_and_the_beliefs_mean(belief):
    x, y = bk.plot_belief(belief).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)
    assert np.trapezoid(x * y, x) == pytest.approx(3, abs=0.03)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("components", [0, None])
@pytest.mark.parametrize("belief", [bk.Gaussian([1, 2], 0), bk.Particles([[1, 2]]), bk.Uniform([1, 2], [1, 2])])
def test_an_exactly_known_state_is_drawn_in_view(belief, components):
    ax = bk.plot_belief(belief, components)
    ax.figure.canvas.draw()
    assert ax.get_xlim()[0] < 1 < ax.get_xlim()[1]


def test_bars_are_the_probabilities_under_their_names():
    ax = bk.plot(bk.Categorical({"in": 0.25, "out": 0.75}), truth="out")
    assert [bar.get_height() for bar in ax.patches] == [0.25, 0.75]
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["in", "out"]
    assert labelled(ax, "truth")[0].get_xdata() == [1]


def test_a_large_cloud_is_drawn_by_its_weights():
    states = np.random.default_rng(0).normal(size=(50_000, 2))
    points = bk.plot_belief(bk.Particles(states, states[:, 0] > 0)).collections[0].get_offsets()
    assert len(points) == shapes.MOST_DOTS and points[:, 0].min() > 0


def test_an_estimate_shows_its_mean_band_readings_and_truth():
    run, truth, seen = walk(40)
    ax = bk.plot_estimate(run, "depth", truth=truth, readings=[None, *seen[1:]], times=10.0 * np.arange(40))
    np.testing.assert_array_equal(labelled(ax, "estimate")[0].get_xydata().T, [10 * np.arange(40), run.mean[:, 0]])
    np.testing.assert_array_equal(labelled(ax, "readings")[0].get_ydata(), np.ravel(seen)[1:])
    np.testing.assert_array_equal(labelled(ax, "truth")[0].get_ydata(), truth[:, 0])
    low = labelled(ax, "95% band")[0].get_xy()[:40, 1]
    np.testing.assert_allclose(low, stats.norm.ppf(0.025, run.mean[:, 0], run.std[:, 0]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time", "depth")


def test_a_million_steps_become_few_points_that_keep_a_spike_and_a_zoom_brings_back_all():
    truth, seen = WALK.simulate(START, 1_000_000, rng=1)
    seen = np.array(seen)
    seen[654_321] = 1e5
    run = bk.KalmanFilter(WALK).run(START, seen)
    ax = bk.plot_estimate(run, readings=seen)
    (line,), (dots,), (band,) = (labelled(ax, label) for label in ("estimate", "readings", "95%"))
    assert max(len(line.get_xdata()), len(dots.get_xdata()), len(band.get_xy())) < 10_000
    assert (line.get_ydata().min(), line.get_ydata().max()) == (run.mean.min(), run.mean.max())
    assert 654_321 in dots.get_xdata()
    assert band.get_xy()[:, 1].max() == pytest.approx(stats.norm.ppf(0.975, run.mean, run.std).max())
    ax.set_xlim(500_000, 500_100)
    np.testing.assert_array_equal(line.get_ydata(), run.mean[499_999:500_101, 0])


def test_an_angle_is_drawn_without_jumps_and_beside_its_truth():
    model = bk.Model(bk.Motion(lambda x: x + 0.5, 1e-4, angles=[0]), bk.Sensor(1, 1e-4, angles=[0]))
    truth, seen = model.simulate(bk.Gaussian([0], 1e-4), 30, rng=0)
    ax = bk.plot_estimate(bk.ExtendedKalmanFilter(model).run(bk.Gaussian([0], 1e-4), seen), truth=truth)
    for label in ("estimate", "truth"):
        np.testing.assert_allclose(labelled(ax, label)[0].get_ydata(), 0.5 * np.arange(1, 31), atol=0.3)


def test_a_vague_start_does_not_flatten_the_picture():
    run = bk.KalmanFilter(WALK).run(bk.Gaussian([0], 1e12), [None, *np.zeros(50)])
    assert np.ptp(bk.plot_estimate(run).get_ylim()) < 20


def test_dates_with_a_zone_are_drawn_in_utc():
    times = pd.Series(pd.date_range("2024-03-01 01:00", periods=5, freq="h", tz="Europe/Paris"))
    x = labelled(bk.plot_estimate(walk(5)[0], times=times), "estimate")[0].get_xdata()
    assert matplotlib.dates.num2date(x[0]).isoformat() == "2024-03-01T00:00:00+00:00"


def test_the_heat_map_holds_the_probabilities_and_marks_the_truth():
    scene = examples.tram()
    run = scene.run()
    ax = bk.plot_probs(run, truth=scene.truth)
    np.testing.assert_allclose(ax.collections[0].get_array(), run.probs.T)
    np.testing.assert_array_equal(labelled(ax, "truth")[0].get_ydata() + 1, scene.truth)


def test_a_large_heat_map_keeps_each_columns_total():
    image = shapes.heat(np.random.default_rng(0).dirichlet(np.ones(701), 3333))[0]
    assert image.size < 500_000
    np.testing.assert_allclose(image.sum(axis=0), 1)


def test_the_bounds_hold_their_share_of_a_tuned_filters_innovations_and_rejections_are_marked():
    seen = np.array(walk(2000)[2])
    seen[700] += 100
    run = bk.KalmanFilter(WALK).run(START, seen)
    nis, innovations = bk.plot_nis(run), bk.plot_innovations(run)
    (bound,) = labelled(nis, "95% bound")
    assert bound.get_xy()[:, 1].max() == pytest.approx(stats.chi2.ppf(0.95, 1))
    assert re.search(r"holds 9[456]%", bound.get_label())
    low = labelled(innovations, "95%")[0].get_xy()[:2000, 1]
    assert np.mean(np.abs(run.steps.innovation[:, 0]) < -low) == pytest.approx(0.95, abs=0.015)
    assert 700 in labelled(nis, "rejected")[0].get_xdata()


def test_the_overview_of_a_particle_run_ends_with_the_effective_sample_size():
    run = examples.rover().run()
    east, north, ess = bk.plot(run)
    assert (east.get_ylabel(), north.get_ylabel()) == ("east (m)", "north (m)")
    np.testing.assert_array_equal(ess.lines[0].get_ydata(), run.steps.ess)


def test_tracks_of_different_lengths_are_drawn_together_or_one_at_a_time():
    scene = examples.buoy()
    seen = scene.keywords["observations"]
    run = scene.tracker.run_many(scene.start, [seen, seen[:20] + 5], dt=1.0)
    ax = bk.plot_track(run, ellipses=3)
    np.testing.assert_array_equal([line.get_xydata() for line in ax.lines], run.mean[..., :2])
    assert len(ax.patches) == 6
    np.testing.assert_array_equal(bk.plot(run, track=1)[0].lines[0].get_ydata(), run.mean[1, :, 0])
    with pytest.raises(bk.ModelError, match="track: choose one"):
        bk.plot_estimate(run)


def test_an_animation_has_a_different_frame_for_each_chosen_step(tmp_path):
    scene = examples.rover()
    bk.animate(scene.run(), truth=scene.truth, frames=3).save(tmp_path / "cloud.gif", "pillow", dpi=30)
    with Image.open(tmp_path / "cloud.gif") as film:
        assert film.n_frames == 3  # Pillow merges frames that are alike.


def test_the_encounter_plane_keeps_the_miss_and_its_size_in_standard_deviations():
    space = pytest.importorskip("beliefkit.space", exc_type=ImportError)
    states = [[7e6, 0, 0, 0, 7546, 0], [7e6 + 120, 50, 50, 0, 0, 7546]]
    result = space.collision_probability(space.Conjunction(states, [np.diag([4e2, 9e4, 1e2])] * 2), 10, "2d")
    ax = bk.plot(result)
    (miss,) = labelled(ax, "expected miss")[0].get_xydata()
    std = np.ptp(labelled(ax, "1, 2 and 3")[-1].get_xy(), axis=0) / 2
    assert np.hypot(*miss) == pytest.approx(np.hypot(*result.plane.miss))
    assert np.sum((miss / std) ** 2) == pytest.approx(
        result.plane.miss @ np.linalg.solve(result.plane.cov, result.plane.miss)
    )
    np.testing.assert_allclose(np.hypot(*labelled(ax, "hard body")[0].get_xy().T), 10)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda run: bk.plot([1, 2]), "belief: expected a belief"),
        (lambda run: bk.plot_estimate(run.final), "run: expected"),
        (lambda run: bk.plot_estimate(run, "height"), "component: 'height' is not one of 'depth'"),
        (lambda run: bk.plot_estimate(run, truth=[1, 2]), r"truth: has shape \(2,\)"),
        (lambda run: bk.plot_estimate(run, times=[1, 2]), "times: has shape"),
        (lambda run: bk.plot_estimate(run, level=95), "level"),
        (lambda run: bk.plot_track(run), "components: expected 2"),
        (lambda run: bk.plot_probs(run), "Use plot_estimate"),
        (lambda run: bk.plot_ess(run), "only a particle filter"),
        (lambda run: bk.plot(bk.KalmanFilter(WALK).run(START, [])), "no steps"),
    ],
)
def test_a_bad_argument_is_named(draw, message):
    with pytest.raises(bk.ModelError, match=message):
        draw(walk(5)[0])


@pytest.mark.filterwarnings("error")
def test_a_notebook_shows_names_as_text_and_opens_no_figure():
    from matplotlib import pyplot

    names, settings = ["<b>x</b>", r"$\nonsense$", "東京\x00"], dict(matplotlib.rcParams)
    model = bk.DiscreteModel(np.eye(3), np.eye(3), states=names)
    for subject in (model.start, bk.DiscreteFilter(model).run(model.start, [1])):
        page = subject._repr_html_()
        drawn = list(ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]+)', page)[1])).itertext())
        assert "<b>" not in page and names[0] in drawn and names[1] in drawn
    assert "<td>3</td>" in START._repr_html_()
    assert not pyplot.get_fignums() and dict(matplotlib.rcParams) == settings


def test_filtering_does_not_load_matplotlib():
    code = "import sys, beliefkit as bk; bk.Run, bk.Gaussian([0], 1); sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_sample_size_marks_the_steps_that_refreshed_the_cloud():
    run = bk.ParticleFilter(WALK, particles=200, rng=0).run(START, np.zeros(9))
    run.steps.refreshed[:] = np.arange(9) % 4 == 0
    (marks,) = [line for line in bk.plot_ess(run).lines if line.get_label() == "refreshed"]
    heights = marks.get_ydata()
    assert heights[np.isfinite(heights)].tolist() == run.steps.ess[run.steps.refreshed].tolist()


def test_depleted_steps_are_marked_and_reported():
    steps = {"log_likelihood": np.zeros(20), "ess": np.ones(20)}
    sound, depleted = (bk.Run(bk.Step(**steps, depleted=np.arange(20) < count), None) for count in (0, 3))
    assert ["depleted" in bk.plot_ess(run).get_legend_handles_labels()[1] for run in (sound, depleted)] == [False, True]
    assert bk.check(sound).ok is None and "3 of 20 steps" in bk.check(depleted).findings[0]


def test_a_plot_says_when_it_leaves_components_out():
    for size, title in ((6, ""), (8, "The first 6 of 8 components")):
        model = bk.Model(bk.Motion(np.eye(size), 1), bk.Sensor(np.ones(size), 1))
        axes = bk.plot(bk.KalmanFilter(model).run(bk.Gaussian(np.zeros(size), 1), [1, 2]))
        assert axes[0].figure.get_suptitle().split(".")[0] == title
