"""How much of the exact belief an agent's hidden state holds."""

from typing import Any, NamedTuple

import numpy as np
import torch

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.models.discrete.model import DiscreteModel, check_tables
from beliefkit.neural.network import DRQN, Memory, suitable_threads
from beliefkit.neural.scoring import play
from beliefkit.neural.settings import bounded
from beliefkit.progress import progress

_MOST_ENTRIES = 2**26


class Probe(NamedTuple):
    """R² of a linear map from the hidden state to the exact belief: for the agent, and for an untrained control."""

    trained: float
    untrained: float


def probe(
    agent: DRQN, model: DiscreteModel, episodes: int = 256, steps: int = 50, exploration: float = 0.1, rng: Any = None
) -> Probe:
    """Fit the map on half of some episodes and score it on the rest, pooling the variance of all states.

    The agent plays, with a share `exploration` of random actions. The control has the agent's design and fresh
    weights, and sees the same histories: a random LSTM already holds some of the belief, so read the two together.
    """
    check_tables(model, "the probe")
    widest = max(len(model.states), 2 * agent.hidden)
    bounded("steps", steps, 2, _MOST_ENTRIES // widest // 2)
    bounded("episodes", episodes, 2, _MOST_ENTRIES // widest // steps)
    exploration, rng = checks.between("exploration", exploration, 0, 1), checks.generator(rng)
    device = agent.scale.device
    control = DRQN(agent.parts, agent.actions, agent.hidden, agent.recurrent, rng).to(device)
    control.centre, control.spread = agent.centre, agent.spread
    memory, rows = control.start(episodes), []
    with progress("Probing", steps) as report, suitable_threads(agent):
        for moment in play(agent, model, episodes, steps, rng, exploration):
            state = control.act(moment.observations, memory)[1].state
            memory = Memory(state, moment.memory.previous)
            hidden = torch.stack([moment.memory.state[0], state[0]], 1).numpy(force=True)
            rows.append([column[~moment.over] for column in (hidden, moment.probs, np.arange(episodes) % 2 == 0)])
            report(len(rows))
    hidden, probs, fitted = map(np.concatenate, zip(*rows, strict=True))
    if fitted.all() or not fitted.any() or np.ptp(probs[~fitted], axis=0).max() < 1e-9:
        raise ModelError("model: the belief does not vary over these episodes, so there is nothing to explain")
    return Probe(*(_explained(hidden[:, which], probs, fitted) for which in (0, 1)))


def _explained(hidden: np.ndarray, probs: np.ndarray, fitted: np.ndarray) -> float:
    inputs = np.column_stack([hidden, np.ones(len(hidden))])
    weights = np.linalg.lstsq(inputs[fitted], probs[fitted], rcond=1e-6)[0]  # The hidden state is float32.
    errors = inputs[~fitted] @ weights - probs[~fitted]
    return float(1 - (errors**2).mean(0).sum() / probs[~fitted].var(0).sum())
