"""What can be chosen about a training run."""

from dataclasses import dataclass
from typing import Any

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError

MOST_HIDDEN = 1024
_MOST_ACTIVATIONS = 2**26


def bounded(name: str, value: Any, least: int, most: int) -> int:
    """A whole number in range."""
    if (number := checks.whole(name, value, least)) > most:
        raise ModelError(f"{name}: {number:,} is over the limit of {most:,}")
    return number


@dataclass(frozen=True)
class Settings:
    """The keywords of `train` and `Trainer`."""

    updates: int = 8000  # Gradient steps in the whole run. The learning rate falls to 0 over them.
    discount: float | None = None  # None takes the model's own, or 0.99 for a task that has none.
    hidden: int = 32
    recurrent: bool = True  # False replaces the LSTM with a plain layer.
    environments: int = 64  # Copies of the task. Each takes one step per update.
    batch: int = 16  # Sequences per update.
    sequence: int = 64  # Steps per sequence. A longer episode is cut into sequences that overlap by `burn_in`.
    burn_in: int | None = None  # None is half of `sequence`.
    learning_rate: float = 3e-3
    exploration: float = 0.1  # The share of random actions in the greediest copy. The others range up to its 5th root.

    def __post_init__(self) -> None:
        bounded("updates", self.updates, 1, 10**9)
        bounded("hidden", self.hidden, 1, MOST_HIDDEN)
        bounded("environments", self.environments, 1, 4096)
        bounded("batch", self.batch, 1, 4096)
        bounded("sequence", self.sequence, 1, 1024)
        if self.burn_in is not None:
            bounded("burn_in", self.burn_in, 0, self.sequence - 1)
        checks.between("learning_rate", self.learning_rate, 0, 1, ends=False)
        checks.between("exploration", self.exploration, 0, 1)
        if self.discount is not None:
            checks.between("discount", self.discount, 0, 1)
        if self.batch * self.sequence * self.hidden > _MOST_ACTIVATIONS:
            raise ModelError(f"batch: times sequence times hidden is over the limit of {_MOST_ACTIVATIONS:,}")
