"""Whatever names a task, as copies of it that step together."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from beliefkit.errors import ModelError
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.neural.environments import ModelVectorEnv

Copies = VectorEnv[Any, Any, Any]


def vectorised(task: Any, count: int, **options: Any) -> Copies:
    """`count` copies of a model, a Gymnasium id, an environment or a function that makes one.

    A vector environment is used as it is. `options` are for a model's environment.
    """
    if isinstance(task, VectorEnv):
        copies = task
    elif isinstance(task, Model | DiscreteModel):
        copies = ModelVectorEnv(task, count, **options)
    elif isinstance(task, str):
        try:
            copies = gymnasium.make_vec(task, count)
        except (gymnasium.error.Error, ImportError) as error:
            raise ModelError(f"task: {error}") from None
    elif isinstance(task, gymnasium.Env):
        try:
            copies = SyncVectorEnv([lambda: deepcopy(task)] * count)
        except TypeError as error:
            raise ModelError(f"task: cannot be copied ({error}). Pass a function that makes it.") from None
    elif callable(task):
        copies = SyncVectorEnv([task] * count)
    else:
        raise ModelError(
            "task: expected a model, a Gymnasium id, an environment or a function that makes one, "
            f"not {type(task).__name__}"
        )
    # In older Gymnasium, vector environments share their metadata and overwrite it, so the attribute comes first.
    declared = copies.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if AutoresetMode(getattr(copies.unwrapped, "autoreset_mode", declared)) != AutoresetMode.NEXT_STEP:
        raise ModelError("task: a vector environment must use Gymnasium's default autoreset mode, NEXT_STEP")
    return copies


@contextmanager
def borrowed(task: Any, count: int, **options: Any) -> Iterator[Copies]:
    """`vectorised`, and closed afterwards unless it is the caller's own."""
    copies = vectorised(task, count, **options)
    if copies is task:
        yield copies
    else:
        with closing(copies):
            yield copies


def discount_of(copies: Copies, otherwise: float) -> float:
    """The `discount` attribute of the environment, if it has one."""
    inner = copies.unwrapped
    discount = getattr(inner.envs[0].unwrapped if isinstance(inner, SyncVectorEnv) else inner, "discount", None)
    return otherwise if discount is None else float(discount)
