import copy
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import beliefkit as bk


def test_a_state_is_looked_up_by_name_or_index():
    belief = bk.Categorical({"off": 0.25, "on": 0.75})
    assert (belief["on"], belief[0], belief.most_likely, belief.step) == (0.75, 0.25, "on", None)
    assert repr(belief) == "Categorical({'off': 0.25, 'on': 0.75})"
    with pytest.raises(bk.ModelError, match="'dim' is not one of 'off', 'on'"):
        belief["dim"]


def test_numbers_that_are_names_are_never_taken_for_indices():
    belief = bk.Categorical([0.2, 0.3, 0.5], states=[1, 2, 3])
    assert (belief[1], belief.most_likely) == (0.2, 3)
    with pytest.raises(bk.ModelError):
        belief[0]


def test_a_belief_is_a_value():
    probs = np.array([0.5, 0.5])
    belief = bk.Categorical(probs)
    probs[0] = 0
    assert belief == bk.Categorical.uniform(2)
    assert len({belief, copy.deepcopy(belief), pickle.loads(pickle.dumps(belief))}) == 1
    with pytest.raises(ValueError, match="read-only"):
        belief.probs[0] = 1
    with pytest.raises(AttributeError):
        belief.probs = probs


def test_log_probabilities_reach_past_the_smallest_float():
    assert bk.Categorical.from_log_probs([-2000, -2001]).probs == pytest.approx([0.731059, 0.268941], abs=1e-6)
    belief = bk.Categorical.from_log_probs([0, -5000, -math.inf], states=[(0, 0), (0, 1), (1, 1)])
    assert belief.log_probs.tolist() == [0, -5000, -math.inf]
    assert belief.probs.tolist() == [1, 0, 0]
    assert bk.Categorical.from_arrays(belief.to_arrays()) == belief


def test_entropy_and_samples_follow_the_probabilities():
    probs = [0.1, 0.0, 0.6, 0.3]
    belief = bk.Categorical(probs, states=list("abcd"))
    assert belief.entropy() == pytest.approx(stats.entropy(probs))
    draws = belief.sample(20_000, rng=0)
    assert [(draws == name).mean() for name in "abcd"] == pytest.approx(probs, abs=0.01)
    assert belief.sample(rng=0) == draws[0]


@pytest.mark.parametrize("probs", [[], [0.5, 0.4], [1.5, -0.5], [math.nan, 1], [[0.5, 0.5]], "ab", [1j], [math.inf]])
def test_what_is_no_distribution_is_refused(probs):
    with pytest.raises(bk.ModelError, match="^probs: "):
        bk.Categorical(probs)
