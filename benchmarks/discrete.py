"""The discrete filter beside NumPy and SciPy by hand, hmmlearn and dynamax. Every step's belief is kept."""

import argparse

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_filter
from harness import HEADER, race
from hmmlearn.hmm import CategoricalHMM
from scipy import sparse

import beliefkit as bk

jax.config.update("jax_enable_x64", True)
KINDS = 6


def problem(states, steps, ring=False):
    rng = np.random.default_rng(0)
    if ring:
        stay = sparse.eye_array(states, format="csr")
        moves = sum(p * stay[np.roll(np.arange(states), -k)] for k, p in enumerate([0.1, 0.8, 0.1]))
    else:
        moves = rng.dirichlet(np.ones(states), states)
    model = bk.DiscreteModel(moves, rng.dirichlet(np.ones(KINDS), states))
    return model, model.simulate(model.start, steps, rng=rng).observations


def updates(model, seen):
    tracker, seen = bk.DiscreteFilter(model), seen.tolist()
    moves, sights = model.transition.T, model.observation.T.copy()
    moves = moves.tocsr() if sparse.issparse(moves) else moves.copy()

    def ours():
        belief = model.start
        for observation in seen:
            belief = tracker.update(belief, observation)
            _ = belief.probs
        return belief.probs

    def by_hand():
        belief = model.start.probs
        for observation in seen:
            belief = (moves @ belief) * sights[observation]
            belief = belief / belief.sum()
        return belief

    return ours, {"SciPy by hand" if sparse.issparse(moves) else "NumPy by hand": by_hand}


def runs(model, seen):
    tracker, start, moves = bk.DiscreteFilter(model), model.start.probs.copy(), model.transition.copy()
    sights = model.observation.T.copy()
    arrays = [jax.numpy.asarray(array) for array in (start, moves, np.log(sights), seen)]
    compiled = jax.jit(lambda start, moves, logs, seen: hmm_filter(start, moves, logs[seen])[:2])
    hmm = CategoricalHMM(len(start), n_features=KINDS, implementation="scaling")
    hmm.startprob_, hmm.transmat_, hmm.emissionprob_ = start, moves, model.observation.copy()

    def ours():
        return tracker.run(model.start, seen, predict_first=False).log_likelihood

    # hmmlearn's score returns no beliefs, but it is the only public call that runs the forward pass alone.
    return ours, {"hmmlearn": lambda: hmm.score(seen[:, None]), "dynamax": lambda: float(compiled(*arrays)[0])}


ROWS = [
    ("12 states, one `update` a call", updates, 12, 20_000, False, 3),
    ("12 dense states, `run`", runs, 12, 50_000, False, 6),
    ("256 dense states, `run`", runs, 256, 2_000, False, 8),
    ("12 dense states, `run` of 10 steps", runs, 12, 10, False, 2),
    ("2 states, `run`", runs, 2, 50_000, False, None),
    ("256 dense states, one `update` a call", updates, 256, 2_000, False, None),
    ("1,000 sparse states, one `update` a call", updates, 1_000, 2_000, True, None),
    ("1,000,000 sparse states, one `update` a call", updates, 1_000_000, 20, True, None),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the rows with a target")
    quick = parser.parse_args().quick
    print(HEADER)
    for label, contest, states, steps, ring, target in ROWS[:4] if quick else ROWS:
        race(f"Discrete, {label}", steps, *contest(*problem(states, steps, ring)), target)


if __name__ == "__main__":
    main()
