"""SciPy's `Rotation`, on unit quaternions in the order x, y, z, w.

The methods use only `as_quat` of `self`, so they also serve a real `Rotation` that meets a traced argument.
"""

import inspect
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from beliefkit.jit.library import replaces

_NEAR_GIMBAL_LOCK = 1e-6  # SciPy warns within 1e-7, and is left to do so.


def _shaped(values: Any, *shape: int) -> Any:
    """One item of this shape, or a stack of them."""
    values = np.array(values, float)
    if values.shape[-len(shape) :] != shape or values.ndim > len(shape) + 1:
        raise ValueError(f"expected the shape {shape}, or a stack of that")
    return values


def _parts(vectors: Any) -> list[Any]:
    return [vectors[..., i] for i in list(range(vectors.shape[-1]))]


def _length(vectors: Any) -> Any:
    return np.sqrt(np.sum(vectors * vectors, axis=-1))


def _product(p: Any, q: Any) -> Any:
    """Hamilton's product."""
    (a, b, c, d), (x, y, z, w) = _parts(p), _parts(q)
    vector = [d * x + w * a + (b * z - c * y), d * y + w * b + (c * x - a * z), d * z + w * c + (a * y - b * x)]
    return np.stack([*vector, d * w - a * x - b * y - c * z], axis=-1)


def _axes(seq: str) -> list[int]:
    repeats = any(axis == after for axis, after in zip(seq, seq[1:], strict=False))
    if not 1 <= len(seq) <= 3 or not (seq.islower() or seq.isupper()) or repeats:
        raise ValueError("expected up to three axes, no two in a row the same")
    return ["xyz".index(axis) for axis in seq.lower()]


class TracedRotation(Rotation):
    def __new__(cls, *args: Any, **options: Any) -> Any:
        return object.__new__(cls)

    def __init__(self, quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False) -> None:
        quat = _shaped(quat, 4)
        if normalize:
            length = _length(quat)
            if not np.all(length > 0):
                raise ValueError("a quaternion has no length")
            quat = quat / np.asarray(length)[..., None]
        self._quaternion = quat[..., [1, 2, 3, 0]] if scalar_first else quat

    @staticmethod
    def from_quat(quat: Any, *, scalar_first: bool = False) -> Any:
        return TracedRotation(quat, scalar_first=scalar_first)

    @staticmethod
    def from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
        rotvec = _shaped(rotvec, 3) * (np.pi / 180 if degrees else 1.0)
        square = np.sum(rotvec * rotvec, axis=-1, keepdims=True)
        small = square <= 1e-6  # Taylor's series there, whose derivative is sound at zero.
        angle = np.sqrt(np.where(small, 1.0, square))
        scale = np.where(small, 0.5 - square / 48 + square * square / 3840, np.sin(angle / 2) / angle)
        w = np.where(small, 1 - square / 8 + square * square / 384, np.cos(angle / 2))
        return TracedRotation(np.concatenate([scale * rotvec, w], axis=-1), False)

    @staticmethod
    def from_mrp(mrp: Any) -> Any:
        mrp = _shaped(mrp, 3)
        square = np.sum(mrp * mrp, axis=-1, keepdims=True)
        return TracedRotation(np.concatenate([2 * mrp, 1 - square], axis=-1) / (1 + square), False)

    @staticmethod
    def from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
        axes, angles = _axes(seq), np.asarray(angles, float) * (np.pi / 180 if degrees else 1.0)
        # Versions of SciPy differ on whether a vector of angles about one axis is a stack.
        count = Rotation.from_euler(seq, np.zeros(np.shape(angles))).as_quat().shape[:-1]
        quat = None
        for axis, angle in zip(axes, _parts(_shaped(np.reshape(angles, (*count, -1)), len(axes))), strict=True):
            turn = np.zeros((*count, 4))
            turn[..., axis], turn[..., 3] = np.sin(angle / 2), np.cos(angle / 2)
            quat = turn if quat is None else _product(quat, turn) if seq.isupper() else _product(turn, quat)
        return TracedRotation(quat, False)

    @staticmethod
    def from_matrix(matrix: Any) -> Any:
        """Shepperd's method. A matrix that is not a rotation is left to SciPy."""
        m = _shaped(matrix, 3, 3)
        (a, b, c), (d, e, f), (g, h, i) = (_parts(m[..., row, :]) for row in (0, 1, 2))
        determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
        if not (np.all(np.abs(m @ np.swapaxes(m, -1, -2) - np.eye(3)) < 1e-12) and np.all(determinant > 0)):
            raise ValueError("the matrix is not a rotation")
        trace, best = a + e + i, a
        quat = np.stack([1 - trace + 2 * a, d + b, g + c, h - f], axis=-1)
        for size, other in [
            (e, [b + d, 1 - trace + 2 * e, h + f, c - g]),
            (i, [c + g, f + h, 1 - trace + 2 * i, d - b]),
            (trace, [h - f, c - g, d - b, 1 + trace]),
        ]:
            quat = np.where(np.asarray(size > best)[..., None], np.stack(other, axis=-1), quat)
            best = np.maximum(size, best)
        return TracedRotation(quat)

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        quat = self._quaternion.copy()
        if canonical:
            x, y, z, w = _parts(quat)
            first = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
            quat = np.where(first[..., None] < 0, -quat, quat)
        return quat[..., [3, 0, 1, 2]] if scalar_first else quat

    def as_matrix(self) -> Any:
        x, y, z, w = _parts(self.as_quat())
        rows = [
            [x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), z * z - x * x - y * y + w * w],
        ]
        return np.stack([np.stack(row, axis=-1) for row in rows], axis=-2)

    def as_rotvec(self, degrees: bool = False) -> Any:
        quat = self.as_quat(canonical=True)
        vector, w = quat[..., :3], quat[..., 3:]
        square = np.sum(vector * vector, axis=-1, keepdims=True)
        small = square <= 1e-7
        sine = np.sqrt(np.where(small, 1.0, square))
        scale = np.where(small, 2 + square / 3 + 0.15 * square * square, 2 * np.arctan2(sine, w) / sine)
        return scale * vector * (180 / np.pi if degrees else 1.0)

    def as_mrp(self) -> Any:
        quat = self.as_quat()
        return np.where(quat[..., 3:] < 0, -quat[..., :3], quat[..., :3]) / (1 + np.abs(quat[..., 3:]))

    def as_euler(self, seq: str, degrees: bool = False) -> Any:
        """The method of Bernardes and Viollet (2022)."""
        i, j, k = _axes(seq) if seq.islower() else _axes(seq)[::-1]
        q, proper = _parts(self.as_quat()), i == k
        k = 3 - i - j
        sign = (i - j) * (j - k) * (k - i) // 2
        a, b, c, d = q[3], q[i], q[j], sign * q[k]
        if not proper:
            a, b, c, d = a - c, b + d, c + a, d - b
        middle, half_sum, half_gap = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b)), np.arctan2(b, a), np.arctan2(d, c)
        if np.any(np.minimum(middle, np.pi - middle) < _NEAR_GIMBAL_LOCK):
            raise ValueError("gimbal lock")
        first, last = half_sum - half_gap, half_sum + half_gap
        ordered = [first, middle, last] if proper else [first, middle - np.pi / 2, sign * last]
        angles = np.stack(ordered if seq.islower() else ordered[::-1], axis=-1)
        angles = np.where(angles < -np.pi, angles + 2 * np.pi, np.where(angles > np.pi, angles - 2 * np.pi, angles))
        return angles * (180 / np.pi if degrees else 1.0)

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        matrix, vectors = self.as_matrix(), _shaped(vectors, 3)
        return np.sum((np.swapaxes(matrix, -1, -2) if inverse else matrix) * vectors[..., None, :], axis=-1)

    def inv(self) -> Any:
        return TracedRotation(self.as_quat() * np.array([-1.0, -1.0, -1.0, 1.0]), False)

    def magnitude(self) -> Any:
        quat = self.as_quat()
        return 2 * np.arctan2(_length(quat[..., :3]), np.abs(quat[..., 3]))

    def __mul__(self, other: Any) -> Any:
        return TracedRotation(_product(self.as_quat(), other.as_quat()))

    @property
    def single(self) -> bool:
        return bool(self.as_quat().ndim == 1)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self.single:
            raise TypeError("a single rotation has no length")
        return len(self.as_quat())

    def __getitem__(self, indexer: Any) -> Any:
        if self.single:
            raise TypeError("a single rotation has no items")
        return TracedRotation(self.as_quat()[indexer], False)

    def __iter__(self) -> Any:
        return iter([self[i] for i in list(range(len(self)))])


def _without_class(function: Any) -> Any:
    return lambda _, *args, **options: function(*args, **options)


replaces(Rotation)(TracedRotation)
for _name in ("from_quat", "from_rotvec", "from_mrp", "from_euler", "from_matrix"):
    _real, _own = getattr(Rotation, _name), getattr(TracedRotation, _name)
    if inspect.ismethod(_real):  # Before SciPy 1.17 these are class methods.
        _real, _own = _real.__func__, _without_class(_own)
    replaces(_real)(_own)
for _name in ("apply", "__mul__", "__getitem__"):
    replaces(getattr(Rotation, _name))(getattr(TracedRotation, _name))
