"""Observations from a Gymnasium space as flat vectors of numbers."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from beliefkit.errors import ModelError

MOST_FEATURES = 8192


class Part(NamedTuple):
    """One array inside an observation. It is plain data, so a saved agent needs no pickled space."""

    path: list[Any]  # The keys and indices that lead to it.
    shape: list[int]
    starts: list[int]  # For categories: each one's first value and number of values. Empty for real numbers.
    counts: list[int]

    @property
    def width(self) -> int:
        return sum(self.counts) or math.prod(self.shape)


def parts_of(space: spaces.Space[Any], path: tuple[Any, ...] = ()) -> Iterator[Part]:
    """The arrays that make up an observation from `space`."""
    if isinstance(space, spaces.Discrete):
        yield Part(list(path), [], [int(space.start)], [int(space.n)])
    elif isinstance(space, spaces.MultiDiscrete):
        yield Part(list(path), list(space.shape), space.start.ravel().tolist(), space.nvec.ravel().tolist())
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Part(list(path), list(space.shape), [], [])
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from parts_of(inner, (*path, key))
    else:
        raise ModelError(
            f"observation_space: {space!r} is not supported. "
            "Use Box, Discrete, MultiDiscrete, MultiBinary, or a Tuple or Dict of those."
        )


def encode(parts: list[Part], observations: Any) -> np.ndarray:
    """Observations with any leading axes as float32 `[..., features]`. Categories become one-hot."""
    blocks = [_encode(part, observations) for part in parts]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, -1)


def _encode(part: Part, observations: Any) -> np.ndarray:
    try:
        values = np.asarray(reduce(getitem, part.path, observations), None if part.counts else np.float32)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(f"observation: does not fit the observation space ({error!r})") from None
    batch = values.shape[: values.ndim - len(part.shape)]
    if values.shape != (*batch, *part.shape):
        raise ModelError(f"observation: expected shape {tuple(part.shape)}, not {values.shape}")
    values = values.reshape(*batch, math.prod(part.shape))
    if not part.counts:
        if not np.isfinite(values).all():
            raise ModelError("observation: holds NaN or infinity. Give a missing reading as 0, beside a flag.")
        return values
    counts = np.array(part.counts)
    if values.dtype.kind not in "iub":
        raise ModelError(f"observation: expected whole numbers, not {values.dtype}")
    indices = values.astype(np.int64) - part.starts
    outside = (indices < 0) | (indices >= counts)
    if outside.any():
        raise ModelError(f"observation: {values[outside][0]} is outside the observation space")
    hot = np.zeros((*batch, part.width), np.float32)
    np.put_along_axis(hot, indices + counts.cumsum() - counts, 1, -1)
    return hot


def typical(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a spread for each column of `samples`, which heavy tails do not swamp. Flags keep 0 and 1."""
    centre = np.median(samples, 0)
    distance = np.abs(samples - centre)
    spread = np.maximum(0.75 * np.median(distance, 0), 0.01 * distance.max(0))
    flags = ((samples == 0) | (samples == 1)).all(0)
    centre[flags] = 0
    spread[flags | (spread < 1e-30)] = 1
    return centre, spread
