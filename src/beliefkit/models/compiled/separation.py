"""Groups of components that a model never couples, such as the axes of a constant velocity.

A covariance with no entries between the groups keeps that form, so a kernel need not compute them.
"""

from collections.abc import Iterable

import numpy as np

from beliefkit.models.compiled.bound import Additive, Bound
from beliefkit.models.compiled.terms import Call, Noise, row_masks


def _is_known(part: Bound) -> bool:
    """Whether its dependence is certain, and its noise is all that it adds to a covariance."""
    traces = (term.routine.trace for term in part.terms if isinstance(term, Call))
    return type(part) is Additive and not part.space.rotations and all(each and each.is_complete for each in traces)


def _correlated(noise: Noise) -> tuple[int, ...]:
    """For each component, a bit for those that its noise is tied to."""
    if noise.diagonal:
        return (0,) * noise.size
    return row_masks(
        noise.call.routine.nonzero().reshape(noise.call.shape) if noise.call else noise.terms[1].array != 0
    )


def coupled(size: int, parts: Iterable[Bound]) -> np.ndarray | None:
    """Whether each pair of components is in one group. None if all are, or may be."""
    links, nodes = [], size  # Sets of bits: first the state's components, and then each sensor's.
    for part in parts:
        if not _is_known(part):
            return None
        assert isinstance(part, Additive)
        first = 0 if part.role == "motion" else nodes
        nodes += 0 if part.role == "motion" else part.size
        for i, (reads, tied) in enumerate(zip(part.dependence, _correlated(part.noise), strict=True)):
            links.append(reads | (tied | 1 << i) << first)
    groups = [1 << i for i in range(size)]
    for link in links:
        for group in groups:
            link |= group if group & link else 0
        groups = [group for group in groups if not group & link] + [link]
    labels = np.array([next(group for group in groups if group >> i & 1) for i in range(size)], object)
    together = labels[:, None] == labels
    return None if together.all() else together
