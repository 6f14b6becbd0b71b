"""One step of double Q-learning on a batch of sequences."""

from copy import deepcopy

import numpy as np
import torch

from beliefkit.errors import ModelError
from beliefkit.neural.archive import Arrays
from beliefkit.neural.features import typical
from beliefkit.neural.network import DRQN
from beliefkit.neural.replay import Batch, Replay

_TRACE = 0.97  # λ of the returns.
_POLYAK = 0.05  # How far the target network moves towards the agent at each step.
_WEIGHT_DECAY = 0.2
_POOR = 0.5  # A history counts half when its value is this many standard units below the mean.
_RESCALE_EVERY, _RESCALE_RATE, _LEAST_SCALE = 8, 0.1, 0.01


def returns(batch: Batch, online: np.ndarray, target: np.ndarray, discount: float, trace: float) -> np.ndarray:
    """What each action's value should be, `[steps, batch]`, given both networks' values `[steps + 1, batch, actions]`.

    These are Watkins's λ-returns with double Q: the online network picks the next action and the target network
    values it. While the replayed actions agree with those picks, a share `trace` of that value is the next return.
    """
    best = online[1:].argmax(-1)
    following = np.take_along_axis(target[1:], best[..., None], -1)[..., 0]
    carry = discount * batch.alive
    factor = np.zeros_like(carry)
    factor[:-1] = trace * carry[:-1] * ((best[:-1] == batch.previous[2:]) & batch.learn[1:])
    result = batch.rewards + (carry - factor) * following
    for step in range(len(result) - 2, -1, -1):
        result[step] += factor[step] * result[step + 1]
    return result


def _gradient(outputs: torch.Tensor, wanted: np.ndarray, weights: float | np.ndarray, batch: Batch) -> torch.Tensor:
    """The gradient of a squared loss on the actions taken. It is the error itself, so the loss is never formed."""
    found = outputs.numpy(force=True)
    taken = (*batch.learn.nonzero(), batch.previous[1:][batch.learn])
    gradient = np.zeros_like(found)
    gradient[taken] = weights * (found[taken] - wanted) / len(batch.learn[0])
    return torch.from_numpy(gradient).to(outputs.device)


class Learner:
    """Moves `agent` towards the returns, in standard units that follow their mean and spread (Pop-Art).

    The loss is squared: a robust one would learn something nearer the median, and so ignore rare large penalties.
    Instead, histories of very low value weigh less, or else heavy-tailed costs would drown the fine differences that
    matter. A weight depends only on the history and not on what followed, so it biases no value.

    Over a long horizon one step's reward is small beside the spread of the returns, which are therefore slow to teach
    the LSTM what to remember for it. So a reward head is fitted to the rewards, in units of their own. That loss has
    no weights: late in an episode values are low only because few steps are left.
    """

    def __init__(self, agent: DRQN, discount: float) -> None:
        self.agent, self.discount = agent, discount
        self.target = deepcopy(agent).requires_grad_(False).to(agent.scale.device)
        self._weights: list[torch.Tensor] = list(agent.parameters())
        self._target_weights: list[torch.Tensor] = list(self.target.parameters())
        self.optimiser = torch.optim.AdamW(self._weights, betas=(0.9, 0.99), weight_decay=_WEIGHT_DECAY, fused=True)
        self.unit = self.mean = self.variance = 0.0  # `unit` is the size of a typical reward, or 0 until one is seen.
        self.reward_mean = self.reward_variance = 0.0
        self.steps = 0

    def calibrate(self, replay: Replay) -> None:
        """Take standard units from random play, if it has met any reward."""
        seen = replay.to_arrays()
        acted = seen["previous"] >= 0
        actions, rewards = seen["previous"][acted], seen["rewards"][acted].astype(float)
        if not rewards.any():
            return
        self.unit = float(rewards.std() or abs(rewards[0]))
        best = max(rewards[actions == action].mean() for action in np.unique(actions))
        self.mean = float(best / max(1 - self.discount * seen["alive"][acted].mean(), 1e-3))
        self.variance = self.reward_variance = self.unit**2
        self.reward_mean = float(rewards.mean())
        centre, spread = typical(seen["inputs"].reshape(-1, self.agent.features))
        for network in (self.agent, self.target):
            network.centre.copy_(torch.from_numpy(centre))
            network.spread.copy_(torch.from_numpy(spread))
            network.shift.fill_(self.mean)
            network.scale.fill_(self.unit)
            if network.reward_head is not None:
                network.reward_scale.fill_(self.unit)

    def update(self, batch: Batch, learning_rate: float) -> None:
        agent, device = self.agent, self.agent.scale.device
        inputs, previous, state = (torch.from_numpy(array).to(device) for array in batch[:3])
        inputs = agent.standardise(inputs)
        outputs, expected, _ = agent.predict(inputs, previous, state)
        with torch.no_grad():
            target = self.target.unroll(inputs, previous, state)[0].numpy(force=True)
        online, shift, scale = outputs.numpy(force=True), agent.shift.item(), agent.scale.item()
        wanted = returns(batch, online, shift + scale * target.astype(float), self.discount, _TRACE)[batch.learn]
        if not np.isfinite(wanted).all():
            raise ModelError("learning_rate: the values have diverged. Lower it, or the discount")

        weights = 1 / (1 + (online[:-1][batch.learn].max(-1).clip(max=0) / _POOR) ** 2)
        rewards = batch.rewards[batch.learn].astype(float) - self.reward_mean
        heads, gradients = [outputs], [_gradient(outputs, (wanted - shift) / scale, weights, batch)]
        if expected is not None:
            heads.append(expected)
            gradients.append(_gradient(expected, rewards / agent.reward_scale.item(), 1.0, batch))
        self.optimiser.zero_grad()
        torch.autograd.backward(heads, gradients)
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self.optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._target_weights, self._weights, _POLYAK)
        if self.steps % _RESCALE_EVERY == 0 and len(wanted):
            self._rescale(wanted, rewards, weights)
        self.steps += 1

    def _rescale(self, wanted: np.ndarray, rewards: np.ndarray, weights: np.ndarray) -> None:
        self.variance += _RESCALE_RATE * (float(np.average((wanted - self.mean) ** 2, weights=weights)) - self.variance)
        self.mean += _RESCALE_RATE * (float(np.average(wanted, weights=weights)) - self.mean)
        self.reward_variance += _RESCALE_RATE * (float(np.mean(rewards**2)) - self.reward_variance)
        for network in (self.agent, self.target):
            network.rescale(self.mean, max(self.variance**0.5, _LEAST_SCALE * self.unit))
            network.rescale_rewards(max(self.reward_variance**0.5, self.unit))

    def to_arrays(self) -> dict[str, Arrays]:
        """All that it has learned, in groups."""
        moments = {
            f"{index}/{name}": value
            for index, state in self.optimiser.state_dict()["state"].items()
            for name, value in state.items()
        }
        numbers = {"numbers": np.array([self.unit, self.mean, self.variance, self.steps])}
        numbers["rewards"] = np.array([self.reward_mean, self.reward_variance])
        return {"agent": self.agent.state_dict(), "target": self.target.state_dict(), "learner": moments | numbers}

    def restore(self, agent: Arrays, target: Arrays, learner: Arrays) -> None:
        """Take back what `to_arrays` gave."""
        self.agent.restore(agent)
        self.target.restore(target)
        self.unit, self.mean, self.variance, steps = learner["numbers"].tolist()
        self.steps = int(steps)
        if self.agent.reward_head is not None:
            self.reward_mean, self.reward_variance = learner["rewards"].tolist()
        saved = self.optimiser.state_dict()
        for index, weight in enumerate(self._weights if steps else []):
            # The fused optimiser checks no shapes.
            shapes = {"step": (), "exp_avg": weight.shape, "exp_avg_sq": weight.shape}
            saved["state"][index] = {
                name: torch.tensor(learner[f"{index}/{name}"]).reshape(shape) for name, shape in shapes.items()
            }
        self.optimiser.load_state_dict(saved)
