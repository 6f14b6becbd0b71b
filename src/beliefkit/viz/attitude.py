"""A state's quaternions as roll, pitch and yaw, which people can read."""

import re
import warnings

import numpy as np
from scipy.spatial.transform import Rotation

from beliefkit.filters.run import Run
from beliefkit.numerics.spaces import Space, wrap
from beliefkit.viz import arguments

_NUDGE = 1e-6  # In radians, for the Jacobian by differences.
_UNIFORM_STD = np.pi / np.sqrt(3)  # Of an angle that may be anything, as two are at gimbal lock.


def points(space: Space, states: np.ndarray) -> np.ndarray:
    """Rows of states, with three angles in place of each quaternion: about x, and then about the world's y and z."""
    result = np.asarray(states, float)[:, space.components]
    for start in space.rotations:
        quaternions, at = states[:, start : start + 4], space.place(start)
        known = np.linalg.norm(quaternions, axis=1, keepdims=True) > 0
        with warnings.catch_warnings(action="ignore"):  # At gimbal lock, the spread says it.
            angles = Rotation.from_quat(np.where(known, quaternions, 1.0)).as_euler("xyz")
        result[:, at : at + 3] = np.where(known, angles, np.nan)
    return result


def in_angles(run: Run) -> Run:
    """The run with three angles in place of each quaternion."""
    if not run.rotations:
        return run
    space, cov, given = run.space, run.cov.copy(), arguments.component_names(run)
    mean, names = points(space, run.mean), [given[i] for i in space.components]
    angles = space.places(run.angles)
    for start in run.rotations:
        own = slice(at := space.place(start), at + 3)
        nudged = [points(space, space.plus(run.mean, step))[:, own] for step in _NUDGE * np.eye(space.dof)[own]]
        J = wrap(np.stack(nudged, axis=2) - mean[:, own, None]) / _NUDGE
        std = np.sqrt(np.sum(J @ cov[:, own, own] * J, axis=2, keepdims=True).clip(0))
        J *= _UNIFORM_STD / np.maximum(std, _UNIFORM_STD)
        cov[:, own] = J @ cov[:, own]
        cov[:, :, own] = cov[:, :, own] @ J.mT
        owner = re.sub("q_?x$", "", str(given[start])) + " " if len(run.rotations) > 1 else ""
        names[own] = [f"{owner}{angle} (rad)".lstrip() for angle in ("roll", "pitch", "yaw")]
        angles += range(at, at + 3)
    return run._with(mean=mean, cov=cov, names=names, angles=angles, rotations=(), deviations=None, clouds=None)
