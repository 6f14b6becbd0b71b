import csv
import io
import json

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import expm
from scipy.stats import ncx2, norm

import beliefkit as bk
from beliefkit.space import Conjunction, collision_probabilities, collision_probability, plane_probability, read_cdm
from beliefkit.space.earth.frames import orbital_axes
from beliefkit.space.orbit.elements import MU, cartesian_from, elements_from

A = 7e6
SPEED = np.sqrt(MU / A)
SPREAD = np.array([100.0] * 3 + [1e-4] * 3)


def crossing(miss):
    return bk.Gaussian([A, 0, 0, 0, SPEED, 0], SPREAD), bk.Gaussian([A + miss, 0, 0, 0, 0, SPEED], SPREAD)


def exact(miss, radius):
    return ncx2.cdf(radius**2 / 200, 2, miss**2 / 200)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_disc_integral_matches_closed_forms_at_every_scale():
    rng = np.random.default_rng(0)
    std = 10 ** rng.uniform(-2, 4, 500)
    miss = np.abs(1 + std * rng.uniform(-6, 12, 500))[:, None] * [0.6, 0.8]
    expected = ncx2.cdf(1 / std**2, 2, np.sum(miss**2, axis=1) / std**2)
    np.testing.assert_allclose(plane_probability(miss, std[:, None, None] ** 2 * np.eye(2), 1), expected, rtol=1e-7)
    on_a_line = norm.cdf(0.8, 0.3, 2) - norm.cdf(-0.8, 0.3, 2)
    assert plane_probability([0.6, 0.3], np.diag([0, 4.0]), 1) == pytest.approx(on_a_line, rel=1e-7)
    assert plane_probability([[0.5, 0], [1.5, 0]], np.zeros((2, 2, 2)), 1) == pytest.approx([1, 0])


@pytest.mark.parametrize("seed", range(8))
def test_the_disc_integral_matches_quadrature_for_thin_tilted_ellipses(seed):
    rng = np.random.default_rng(seed)
    (sx, sy), angle = 10 ** rng.uniform([-2, -1], [1, 3]), rng.uniform(0, 7)
    x, y = rng.normal(size=2) * [sx + 0.3, sy]
    strip = lambda u: norm.pdf(u, x, sx) * np.diff(norm.cdf(np.array([-1, 1]) * np.sqrt(1 - u * u), y, sy))[0]  # noqa: E731
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    found = plane_probability(turn @ [x, y], turn @ np.diag([sx**2, sy**2]) @ turn.T, 1)
    assert found == pytest.approx(quad(strip, -1, 1, points=[np.clip(x, -1, 1)], epsabs=0, epsrel=1e-9)[0], rel=1e-6)


@pytest.mark.parametrize("arguments", [([np.nan, 0], np.eye(2), 1), ([0, 0], -np.eye(2), 1), ([0, 0], np.eye(2), 0)])
def test_the_disc_integral_refuses_bad_cases(arguments):
    with pytest.raises(bk.ModelError, match="case 0"):
        plane_probability(*arguments)


@pytest.mark.parametrize("miss", [0, 20, 70, 150])
def test_sampling_matches_the_closed_form_of_a_fast_crossing(miss):
    result = collision_probability(crossing(miss), 10, "3d")
    assert abs(result.value - exact(miss, 10)) < 3 * result.error < 0.1 * result.value
    default = collision_probability(crossing(miss), 10)
    assert default.method == "2d" and default.value == pytest.approx(exact(miss, 10), rel=1e-4)


def test_an_encounter_is_found_anywhere_in_the_window_and_nowhere_else():
    rng = np.random.default_rng(0)
    earlier = []
    for belief in crossing(20):
        states = cartesian_from(elements_from(belief.sample(50_000, rng)), -900.0)
        earlier.append(bk.Gaussian(states.mean(axis=0), np.cov(states.T)))
    result = collision_probability(earlier, 10, window=(0, 2000))
    assert result.value == pytest.approx(exact(20, 10), rel=0.03)
    assert result.conjunction.miss_distance == pytest.approx(20, abs=0.5)
    assert collision_probability(earlier, 10, window=(0, 800)).is_bound


def test_head_on_equatorial_orbits_need_no_special_care():
    pair = crossing(0)[0], bk.Gaussian([A + 20, 0, 0, 0, -SPEED, 0], SPREAD)
    assert collision_probability(pair, 10, "3d").value == pytest.approx(exact(20, 10), rel=0.06)


def test_neighbours_with_no_relative_velocity_match_a_simulation_of_hills_equations():
    n, rng, spread = SPEED / A, np.random.default_rng(1), np.array([4.0, 400, 4, 1e-5, 1e-5, 1e-5])
    states = np.array([[A, 0, 0, 0, SPEED, 0]] * 2)
    relative = rng.normal(size=(6, 40_000)) * np.sqrt(2 * spread)[:, None]
    relative[3:5] += n * np.array([relative[1], -relative[0]])
    rates = np.eye(6, k=3)
    rates[3, 0], rates[3, 4], rates[4, 3], rates[5, 2] = 3 * n * n, 2 * n, -2 * n, -n * n
    nearest = np.min([np.linalg.norm(expm(rates * t)[:3] @ relative, axis=0) for t in range(-2000, 2001, 20)], axis=0)
    conjunction = Conjunction(states, [np.diag(spread)] * 2, radius=5)
    for method in ("auto", "monte-carlo"):
        result = collision_probability(conjunction, method=method, window=(-2000, 2000))
        assert result.value == pytest.approx(np.mean(nearest < 5), rel=0.06) and result.plane is None
    with pytest.raises(bk.ModelError, match="needs a relative velocity"):
        collision_probability(conjunction, method="2d")


LOW, GEOSTATIONARY, ECCENTRIC = (7.1e6, 0.001), (4.2164e7, 0.0002), (2.6e7, 0.6)


def touching(orbit, kick, lead, along=500.0, std=10.0):
    """Two beliefs whose means meet `lead` orbits later, when their velocities differ by `kick` (radial, along, across).

    Each has `along` metres of timing error and `std` metres on every axis.
    """
    n = np.sqrt(MU / orbit[0] ** 3)
    meeting = cartesian_from(np.array([n, orbit[1], 0, 0.3, 0.2, 2.0]))
    states = np.array([meeting, meeting + np.r_[0, 0, 0, orbital_axes(meeting) @ kick]])
    beliefs = []
    for state in cartesian_from(elements_from(states), -lead * 2 * np.pi / n):
        r, v = np.split(state, 2)
        slide = np.r_[v, -MU * r / np.linalg.norm(r) ** 3] / np.linalg.norm(v) * along
        beliefs.append(bk.Gaussian(state, np.outer(slide, slide) + std**2 * np.diag([1] * 3 + [n * n] * 3)))
    return beliefs


def as_conjunction(beliefs):
    return Conjunction([belief.mean for belief in beliefs], [belief.cov for belief in beliefs])


def as_message(beliefs):
    lines = ["CCSDS_CDM_VERS = 1.0", "TCA = 2024-03-01T12:00:00.000", "COMMENT HBR = 10 [m]"]
    names = ("R", "T", "N", "RDOT", "TDOT", "NDOT")
    for number, belief in enumerate(beliefs, 1):
        axes = np.kron(np.eye(2), orbital_axes(belief.mean))
        cov = axes.T @ belief.cov @ axes
        lines += [f"OBJECT = OBJECT{number}", "REF_FRAME = GCRF"]
        keys = ("X", "Y", "Z", "X_DOT", "Y_DOT", "Z_DOT")
        lines += [f"{key} = {value / 1000}" for key, value in zip(keys, belief.mean, strict=True)]
        lines += [f"C{names[i]}_{names[j]} = {cov[i, j]}" for i, j in zip(*np.tril_indices(6), strict=True)]
    return "\n".join(lines) + "\n"


# Each with the number, of 1,000,000 pairs moved by the f and g functions for half an orbit either way, within 10 m.
TOUCHING = {
    "overtaking": ((LOW, (0, 0.3, 0), 0.4), 9400),
    "inclined": ((LOW, (0, 0.1, 3), -0.4), 1062),
    "looping": ((LOW, (1, 0.1, 0.5), 0.45), 2075),
    "wide covariances": ((LOW, (2, 0.5, 5), 0.4, 3000.0, 20.0), 118),
    "geostationary": ((GEOSTATIONARY, (0.05, 0.01, 0.1), -0.4), 1151),
    "eccentric": ((ECCENTRIC, (0.2, 0.05, 0.3), 0.4), 1429),
    "fast, after another pass": ((LOW, (30, -500, 2800), 0.35), 1207),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [tuple, as_conjunction])
@pytest.mark.parametrize("name", TOUCHING)
def test_the_default_finds_touching_orbits_that_meet_long_before_or_after_the_given_states(name, form):
    case, hits = TOUCHING[name]
    result = collision_probability(form(touching(*case)), 10)
    assert abs(result.value - hits / 1e6) < 3 * np.hypot(result.error, np.sqrt(hits) / 1e6)
    assert result.error < 0.03 * result.value
    assert result.conjunction.miss_distance < 1 and not result.notes


def test_a_fast_pass_is_not_added_to_the_one_at_the_opposite_node():
    alone = collision_probability(crossing(0), 10)
    assert alone.value == pytest.approx(exact(0, 10), rel=1e-4)
    together = collision_probability(crossing(0), 10, window=(-4000, 4000))
    assert together.value > alone.value + 3 * together.error and "more than once" in together.reason


@pytest.mark.parametrize("method", ["auto", "3d", "monte-carlo"])
def test_a_meeting_beyond_the_default_window_shows_in_the_error(method):
    pair = as_conjunction(touching(LOW, (0, 3, 0), 0.9))
    result, counted = (
        collision_probability(pair, 10, method),
        collision_probability(pair, 10, "monte-carlo", (4500, 6000)),
    )
    assert result.value < counted.value / 10 and abs(result.error - counted.value) < 4 * counted.error
    assert "outside the default window" in result.notes[0] and "+/-" in repr(result)


def test_the_command_finds_slow_meetings_and_ranks_a_missed_one_by_its_error(cdm, save, shell):
    case, hits = TOUCHING["inclined"]
    slow, late = (
        save(as_message(touching(*case)), "slow.cdm"),
        save(as_message(touching(LOW, (0, 3, 0), 0.9)), "late.cdm"),
    )
    (row,) = json.loads(shell("conjunction", slow, "--format", "json")[1])
    assert row["probability"] == pytest.approx(hits / 1e6, rel=0.1) and row["tca"].startswith("2024-03-01T11:20")
    status, out, err = shell("conjunction", save(cdm.replace("HBR = 10", "HBR = 0.01"), "small.cdm"), late)
    assert [line.split()[-1] for line in out.splitlines()] == ["file", "late.cdm", "small.cdm"]
    assert status == 0 and out.splitlines()[1].split()[1].startswith("+") and "outside the default window" in err


def cloud(belief, count, seed):
    return bk.Particles(belief.sample(count, seed))


def test_particle_clouds_resolve_one_in_a_million():
    pair = [cloud(belief, 3000, seed) for seed, belief in enumerate(crossing(20))]
    result = collision_probability(pair, 0.03)
    assert 0.5e-6 < exact(20, 0.03) < 2e-6
    assert abs(result.value - exact(20, 0.03)) < 3 * result.error < 0.3 * result.value


def test_particle_clouds_in_nearly_one_orbit_are_followed_until_they_meet():
    case, hits = TOUCHING["inclined"]
    result = collision_probability([cloud(belief, 2000, seed) for seed, belief in enumerate(touching(*case))], 10)
    assert abs(result.value - hits / 1e6) < 3 * result.error < 0.3 * result.value


def test_a_cloud_in_two_parts_is_not_taken_for_one_gaussian():
    states = np.vstack([crossing(miss)[1].sample(2000, miss) for miss in (20, 2000)])
    second = bk.Particles(states, np.repeat([0.3, 0.7], 2000))
    assert collision_probability((crossing(0)[0], second), 5).value == pytest.approx(0.3 * exact(20, 5), rel=0.1)


def test_a_cloud_with_hard_edges_gets_an_honest_error():
    rng, box = np.random.default_rng(0), np.array([50, 50, 50, 0.01, 0.01, 0.01])
    pair = [bk.Particles(belief.mean + rng.uniform(-box, box, (3000, 6))) for belief in crossing(70)]
    radial, across = 30 / 100**2, np.sqrt(2) * 2 / 3 / 100  # Densities at 0 of sums of two and of four uniforms.
    result = collision_probability(pair, 0.1)
    assert abs(result.value - np.pi * 0.1**2 * radial * across) < 3 * result.error < 0.3 * result.value


def test_a_collapsed_cloud_claims_next_to_nothing():
    result = collision_probability((crossing(0)[0], bk.Particles(np.tile(crossing(3000)[1].mean, (1000, 1)))), 10)
    assert result.is_bound and result.value > 0.9


@pytest.mark.parametrize("method", ["auto", "monte-carlo"])
def test_no_hits_give_an_upper_bound(method):
    pair = [cloud(belief, 500, seed) for seed, belief in enumerate(crossing(3000))]
    result = collision_probability(pair, 10, method)
    assert result.is_bound and 0 < result.value < 0.02 and "<" in repr(result)


@pytest.mark.parametrize(
    "bad", [{"radius": -1}, {"radius": "9"}, {"method": "3D"}, {"window": 60}, {"window": (5, 5)}, {"window": (0, 1e7)}]
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(bk.ModelError, match=f"^{next(iter(bad))}:"):
        collision_probability(crossing(0), **{"radius": 10} | bad)


def test_kilometres_are_not_taken_for_metres():
    with pytest.raises(bk.ModelError, match="in metres"):
        collision_probability([bk.Gaussian(belief.mean / 1000, SPREAD) for belief in crossing(0)], 10)


def test_the_classic_value_matches_every_published_one(data):
    rows = [row for row in table(data / "conjunctions/expected.csv") if row["pc_2d"] and "json" not in row["file"]]
    for row in rows:
        value = collision_probability(read_cdm(data / "conjunctions" / row["file"]), float(row["hbr_m"]), "2d").value
        assert value == pytest.approx(float(row["pc_2d"]), rel=float(row["pc_2d_rtol"] or 0), abs=0), row["file"]
    assert len(rows) == 58


def test_the_square_matches_what_the_space_force_prints(data):
    for conjunction in map(read_cdm, (data / "conjunctions/itrf").iterdir()):
        value = collision_probability(conjunction, method="square").value
        assert value == pytest.approx(conjunction.stated_probability, rel=1e-4)


def test_the_classic_value_matches_esa(data):
    for row in np.loadtxt(data / "conjunctions/esa_derived_2170.csv", delimiter=",", skiprows=1)[::5]:
        objects = row[2:26].reshape(2, 12)
        states, covs = objects[:, :6] * 1e3, objects[:, [6, 9, 10, 9, 7, 11, 10, 11, 8]].reshape(2, 3, 3) * 1e6
        conjunction = Conjunction(states, orbital_axes(states) @ covs @ orbital_axes(states).mT, row[1] * 1e3)
        assert collision_probability(conjunction, method="2d").value == pytest.approx(row[26], rel=0.004)


def test_the_default_agrees_with_nasas_monte_carlo_on_every_real_message(data):
    rows = [row for row in table(data / "conjunctions/expected.csv") if row["file"].startswith("cara_real")]
    for row in rows:
        result = collision_probability(read_cdm(data / "conjunctions" / row["file"]))
        assert 0.9 * float(row["pc_monte_carlo_lo"]) < result.value < 1.1 * float(row["pc_monte_carlo_hi"]), row["file"]
        assert result.method == ("3d" if row["nasa_flags_2d"] == "1" else "2d"), row["file"]
        assert abs(result.value - float(row["pc_3d"])) < 3 * result.error
    assert len(rows) == 39


def test_alfanos_cases(data):
    """In the last two, many pairs start inside the sphere and the published figures are lower: count instead."""
    for case in json.loads((data / "conjunctions/alfano_2009.json").read_text()):
        objects = case["tca"]["primary"], case["tca"]["secondary"]
        covs = np.array([part["covariance"] for part in objects])
        pair = Conjunction([part["position_m"] + part["velocity_mps"] for part in objects], (covs + covs.mT) / 2)
        options = {"radius": case["hbr_m"], "window": (-case["half_window_s"], case["half_window_s"])}
        expected = case["pc_monte_carlo"]
        if case["case"] > 10:
            expected = collision_probability(pair, method="monte-carlo", **options).value
        assert collision_probability(pair, **options).value == pytest.approx(
            expected, rel=0.1 if case["case"] > 10 else 0.05
        )


def test_a_dask_cluster_gives_the_same_batch_even_when_a_worker_dies(cdm, save):
    distributed = pytest.importorskip("distributed")
    paths = [save(cdm.replace("HBR = 10", f"HBR = {radius}"), f"{radius}.cdm") for radius in range(1, 60)]
    batch = [*paths, save("nonsense"), crossing(20), read_cdm(paths[0])]
    summary = lambda results: [(repr(r), getattr(r, "value", None)) for r in results]  # noqa: E731

    class Saboteur:
        def map(self, work, groups):
            results = client.get_executor().map(work, groups)
            yield next(results)
            next(iter(cluster.workers.values())).process.process.kill()
            yield from results

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        shared_out = collision_probabilities(batch, method="3d", executor=Saboteur())
    assert summary(shared_out) == summary(collision_probabilities(batch, method="3d"))
    assert isinstance(shared_out[-3], bk.FormatError) and shared_out[9].value == pytest.approx(exact(20, 10), rel=0.06)


def test_the_command_ranks_and_keeps_going_past_a_bad_file(cdm, save, shell):
    small = save(cdm.replace("HBR = 10", "HBR = 1").replace("SAT 1", "=cmd()\x1b[2J"), "small.cdm")
    files = small, save("nonsense here", "bad.cdm"), save(cdm, "big.cdm")
    status, out, err = shell("conjunction", *files)
    assert status == 1 and "bad.cdm, line 1" in err and "1 of 3" in err and "\x1b" not in out
    assert [line.split()[-1] for line in out.splitlines()] == ["file", "big.cdm", "small.cdm"]
    rows = json.loads(shell("conjunction", *files, "--format", "json")[1])
    assert [row["probability"] for row in rows] == [pytest.approx(exact(20, 10)), pytest.approx(exact(20, 1)), None]
    rows = list(csv.DictReader(io.StringIO(shell("conjunction", small, "--format", "csv", "--radius", 10)[1])))
    assert rows[0]["first"].startswith("'=") and float(rows[0]["probability"]) == pytest.approx(exact(20, 10))


@pytest.mark.parametrize("lead", [20_000, -4000])
def test_a_closer_pass_outside_the_default_window_is_announced(lead):
    states = np.array([[A, 0, 0, 0, SPEED, 0], [A + 20, 0, 0, 0, 0, 1.03 * SPEED]])
    beliefs = [bk.Gaussian(state, SPREAD) for state in cartesian_from(elements_from(states), -lead)]
    with pytest.warns(UserWarning, match=f"20 m apart, at {lead} s"):
        missed = collision_probability(beliefs, 10)
    found = collision_probability(beliefs, 10, window=(lead - 100, lead + 100))
    assert found.value > 1e-4 and not found.notes
    assert missed.notes and missed.error == pytest.approx(found.value, rel=0.1)


@pytest.mark.filterwarnings("error")
def test_a_fast_pass_within_half_an_orbit_needs_no_window():
    states = np.array([[A, 0, 0, 0, SPEED, 0], [A + 20, 0, 0, 0, 0, 1.03 * SPEED]])
    beliefs = [bk.Gaussian(state, SPREAD) for state in cartesian_from(elements_from(states), -2000)]
    default, given = collision_probability(beliefs, 10), collision_probability(beliefs, 10, window=(1900, 2100))
    assert default.value == pytest.approx(given.value, rel=0.06) and given.value > 1e-4
    assert not default.notes + given.notes


@pytest.mark.filterwarnings("error")
def test_objects_that_stay_together_or_keep_meeting_get_no_warning():
    first, second = crossing(20)
    assert not collision_probability((first, second), 10).notes + collision_probability((first, first), 10).notes


@pytest.mark.parametrize("option", ["--radius", "--window"])
def test_the_command_names_a_bad_option_once(cdm, save, shell, option):
    status, out, err = shell("conjunction", save(cdm), save(cdm, "other.txt"), option, -1)
    assert (status, out, err.count("\n")) == (1, "", 1) and option[2:] in err
