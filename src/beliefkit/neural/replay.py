"""Recent experience from environments in lock step, given back as sequences."""

from typing import NamedTuple

import numpy as np

from beliefkit.neural.archive import Arrays
from beliefkit.neural.interrupts import uninterrupted

_MOST_STEPS = 2**18
_MOST_NUMBERS = 2**26


class Batch(NamedTuple):
    """Sequences side by side. The action and reward at `t` lead from the input at `t` to the one at `t + 1`."""

    inputs: np.ndarray  # [steps + 1, batch, features]
    previous: np.ndarray  # [steps + 1, batch]: the action before each input, or -1.
    state: np.ndarray  # [2, batch, hidden]: the agent's state before the first input, when it acted.
    rewards: np.ndarray  # [steps, batch]
    alive: np.ndarray  # [steps, batch]: False where the step terminated its episode. Truncation leaves it True.
    learn: np.ndarray  # [steps, batch]: False on burn-in and padding.


class Replay:
    """A ring with a row for each step and a column for each environment, and a ring of where sequences begin.

    An episode's first sequence starts from the zero state and has no burn-in. Each later one starts from the stored
    state, `burn_in` steps before the last one ended. So every step is learned from in exactly one sequence, and since
    sequences are drawn uniformly, no step is favoured for how its episode turned out.
    """

    def __init__(self, environments: int, features: int, hidden: int, sequence: int, burn_in: int) -> None:
        self.sequence, self.burn_in = sequence, burn_in
        self.rows = max(min(_MOST_STEPS, _MOST_NUMBERS // features) // environments, 4 * sequence)
        self.slots = max(min(self.rows * environments // 8, _MOST_NUMBERS // (2 * hidden)), 8 * environments)
        shape = (self.rows, environments)
        self.inputs = np.zeros((*shape, features), np.float32)
        self.previous = np.zeros(shape, np.int64)
        self.rewards = np.zeros(shape, np.float32)
        self.alive = np.zeros(shape, bool)
        self.begins = np.zeros((self.slots, 2), np.int64)  # Time and column.
        self.states = np.zeros((self.slots, 2, hidden), np.float32)
        self.time = self.oldest = self.count = 0
        self.ages = np.zeros(environments, np.int64)

    @uninterrupted()
    def add(
        self, inputs: np.ndarray, previous: np.ndarray, rewards: np.ndarray, alive: np.ndarray, state: np.ndarray
    ) -> None:
        """Record what each environment shows now, with the action and reward that led there.

        `previous` is -1 where an episode starts. `state` is the agent's before it sees `inputs`.
        """
        row = self.time % self.rows
        self.inputs[row], self.previous[row], self.rewards[row], self.alive[row] = inputs, previous, rewards, alive
        self.ages = np.where(previous < 0, 0, self.ages + 1)
        (columns,) = (self.ages % (self.sequence - self.burn_in) == 0).nonzero()
        if len(columns):
            slots = (self.count + np.arange(len(columns))) % self.slots
            self.begins[slots, 0], self.begins[slots, 1] = self.time, columns
            self.states[slots] = state[:, columns].swapaxes(0, 1)
            self.count += len(columns)
        self.time += 1
        self.oldest = max(self.oldest, self.count - self.slots)
        while self.begins[self.oldest % self.slots, 0] < self.time - self.rows:
            self.oldest += 1

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        """`size` sequences, padded to the longest of them."""
        slots = rng.integers(self.oldest, self.count, 2 * size) % self.slots
        begins, columns = self.begins[slots].T
        times = begins + np.arange(self.sequence + 1)[:, None]
        places = times % self.rows * len(self.ages) + columns
        previous = self.previous.take(places)
        learn = np.logical_and.accumulate((previous[1:] >= 0) & (times[1:] < self.time))
        learn[: self.burn_in] &= previous[0] < 0
        kept = np.argsort(~learn.any(0), kind="stable")[:size]  # Pass over those that ended during their burn-in.
        steps = 1 + learn[:, kept].nonzero()[0].max(initial=0)
        places = places[: steps + 1, kept]
        return Batch(
            self.inputs.reshape(-1, self.inputs.shape[2]).take(places, 0),
            self.previous.take(places),
            self.states[slots[kept]].swapaxes(0, 1).copy(),
            self.rewards.take(places[1:]),
            self.alive.take(places[1:]),
            learn[:steps, kept],
        )

    def to_arrays(self) -> Arrays:
        """The part in use."""
        rows = {name: getattr(self, name)[: self.time] for name in ("inputs", "previous", "rewards", "alive")}
        slots = {name: getattr(self, name)[: self.count] for name in ("begins", "states")}
        return {**rows, **slots, "counters": np.array([self.time, self.oldest, self.count])}

    def restore(self, arrays: Arrays) -> None:
        """Take back what `to_arrays` gave."""
        self.time, self.oldest, self.count = arrays["counters"].tolist()
        for name, part in self.to_arrays().items():
            part[...] = arrays[name].reshape(part.shape)
        if not 0 <= self.oldest <= self.count or (self.begins >= [max(1, self.time), len(self.ages)]).any():
            raise ValueError("its replay is out of order")
