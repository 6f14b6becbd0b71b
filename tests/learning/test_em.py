import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import beliefkit as bk


def rows(rng, *shape):
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("predict_first", [True, False])
def test_one_iteration_matches_counts_taken_over_every_path(predict_first, form):
    rng = np.random.default_rng(0)
    moves, sights, start = rows(rng, 2, 3, 3), rows(rng, 2, 3, 2), rows(rng, 3)
    seen, actions = [[0, 1, None, 1], [1, 0, 0]], [[0, 1, 1, 0], [1, 0, 1]]
    counts = [np.zeros_like(table) for table in (moves, sights, start)]
    for zs, us in zip(seen, actions, strict=True):
        own, total = [np.zeros_like(table) for table in counts], 0
        for path in itertools.product(range(3), repeat=len(zs) + predict_first):
            states = path[predict_first:]
            cells = [(2, path[0])] + [(1, (u, s, z)) for u, s, z in zip(us, states, zs, strict=True) if z is not None]
            cells += [(0, cell) for cell in zip(us[not predict_first :], path, path[1:], strict=False)]
            total += (chance := np.prod([(moves, sights, start)[which][cell] for which, cell in cells]))
            for which, cell in cells:
                own[which][cell] += chance
        counts = [old + new / total for old, new in zip(counts, own, strict=True)]
    model = bk.DiscreteModel(dict(enumerate(map(form, moves))), dict(enumerate(map(form, sights))), start=start)
    fitted = bk.fit_tables_many(model, seen, actions, predict_first, iterations=1)
    assert not fitted.converged
    tables = [
        [sparse.csr_array(m).toarray() for m in ms]
        for ms in (fitted.model.transitions, fitted.model.observation_tables)
    ]
    for found, expected in zip([*tables, fitted.model.start.probs], counts, strict=True):
        assert np.array(found) == pytest.approx(expected / expected.sum(axis=-1, keepdims=True))


def test_the_likelihood_climbs_to_the_tables_that_made_the_data():
    moves = {"stay": [[0.95, 0.05], [0.1, 0.9]], "stir": [[0.3, 0.7], [0.6, 0.4]]}
    truth = bk.DiscreteModel(moves, [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]], observations=list("abc"))
    actions = np.random.default_rng(0).choice(list(moves), 20_000)
    seen = truth.simulate(truth.start, len(actions), actions, rng=0).observations
    guess = truth.replace(
        transition=dict.fromkeys(moves, [[0.5, 0.5]] * 2), observation=[[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]]
    )
    fit = bk.fit_tables(guess, seen, actions)
    assert fit.converged
    assert (np.diff(fit.history) > -1e-8).all()
    assert fit.log_likelihood == pytest.approx(
        bk.DiscreteFilter(fit.model).run(fit.model.start, seen, actions).log_likelihood
    )
    assert fit.model.observation == pytest.approx(truth.observation, abs=0.02)
    assert np.array(fit.model.transitions) == pytest.approx(np.array(truth.transitions), abs=0.03)
    assert (
        bk.fit_tables(fit.model, seen, actions, tolerance=0, iterations=50).log_likelihood < fit.log_likelihood + 1e-3
    )


def test_a_state_that_the_data_never_visit_keeps_its_rows():
    moves, sights = [[0.5, 0.5, 0], [0.5, 0.5, 0], [0.2, 0.3, 0.5]], [[0.6, 0.4], [0.3, 0.7], [0.1, 0.9]]
    model = bk.DiscreteModel(moves, sights, start=[0.5, 0.5, 0])
    fitted = bk.fit_tables(model, [0, 0, 1, 1, 1, 0, 0, 0, 1]).model
    assert (fitted.transition[2].tolist(), fitted.observation[2].tolist()) == (moves[2], sights[2])
    assert fitted.transition[:2, 2].tolist() == [0, 0]


def test_counts_survive_evidence_beyond_the_range_of_a_float():
    model = bk.DiscreteModel([[0.5, 0.5], [0, 1]], lambda z: [0, z], start=[1, 0])
    fitted = bk.fit_tables(model, [-9000.0] * 3 + [2000.0], iterations=1).model
    assert fitted.transition[0] == pytest.approx([0.75, 0.25])


def test_the_published_earthquake_transitions_follow_from_its_rates(shared):
    counts = pd.read_csv(shared / "data/general/series/earthquakes.csv")["count"]
    model = bk.DiscreteModel(0.1 + 0.7 * np.eye(3), lambda z: stats.poisson.logpmf(z, [13.13374, 19.71312, 29.70964]))
    fit = bk.fit_tables(model, counts, predict_first=False)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(-328.5275, abs=2e-4)
    assert fit.model.transition[0] == pytest.approx([0.9392937, 0.0320975, 0.0286088], abs=1e-3)


def test_only_the_named_parts_change_and_bad_requests_are_refused():
    model = bk.DiscreteModel([[0.6, 0.4], [0.3, 0.7]], [[0.6, 0.4], [0.3, 0.7]])
    fitted = bk.fit_tables(model, [0, 0, 0, 1, 1], learn="observation").model
    assert (fitted.transition == model.transition).all()
    assert fitted.start == model.start
    assert (fitted.observation != model.observation).all()
    with pytest.raises(bk.ModelError, match="^learn: "):
        bk.fit_tables(model, [0], learn=["reward"])
    with pytest.raises(bk.ModelError, match="nothing was observed"):
        bk.fit_tables(model, [None])
    with pytest.raises(bk.ModelError, match="^track 1: step 0: observation"):
        bk.fit_tables_many(model, [[0], [5]])


@pytest.mark.parametrize("moves", [[[0.9, 0.1], [0.15, 0.85]], [[0.2, 0.8], [0.9, 0.1]]])
@pytest.mark.parametrize("leaving", [0.5, 0.1, 1e-9])
def test_states_that_start_alike_come_apart(moves, leaving):
    truth = bk.DiscreteModel(moves, [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    seen = truth.simulate(truth.start, 600, rng=0).observations
    guess = bk.DiscreteModel([[1 - leaving, leaving], [leaving, 1 - leaving]], np.full((2, 3), 1 / 3))
    fit = bk.fit_tables(guess, seen)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(bk.fit_tables(truth, seen).log_likelihood, abs=0.01)
    assert (np.diff(fit.history) > -1e-8).all()


def test_a_probability_that_starts_near_zero_is_given_time_to_grow():
    truth = bk.DiscreteModel([[0.9, 0.1], [0.15, 0.85]], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    seen = truth.simulate(truth.start, 600, rng=0).observations
    guess = truth.replace(observation=[[0.7, 0.3, 1e-30], [0.1, 0.3, 0.6]])
    assert bk.fit_tables(guess, seen).log_likelihood > bk.fit_tables(truth, seen).log_likelihood - 0.01
