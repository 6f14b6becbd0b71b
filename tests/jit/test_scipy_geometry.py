"""Rotations, interpolators and distances, against SciPy itself."""

import numpy as np
import pytest
from scipy import interpolate, ndimage
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

import beliefkit as bk
from beliefkit.jit.ir.evaluation import Evaluator
from beliefkit.jit.trace.tracer import trace

RNG = np.random.default_rng(0)
T, Y, GRID = np.array([-2, -1.2, -0.5, 0, 0.7, 1.5, 2]), RNG.normal(size=7), RNG.normal(size=(7, 7))
STATES = np.vstack([RNG.normal(0, 1.5, (25, 4)), [[2, -2, 0.7, 0.1], [0, 0, 0, 1], [1e-5, 0.5, -2, 2]]])
TURN, TURNS = Rotation.from_euler("zx", [0.3, 1]), Rotation.from_rotvec(GRID[:3, :3])
BYTES = (100 + 30 * GRID).astype(np.uint8)

ROTATIONS = {
    "euler to quat": lambda x: Rotation.from_euler("ZYX", 50 * x[:3], degrees=True).as_quat(),
    "one axis": lambda x: Rotation.from_euler("y", x[0]).as_matrix(),
    "rotvec": lambda x: Rotation.from_rotvec(x[:3]).as_quat(canonical=True),
    "to rotvec": lambda x: Rotation.from_quat(x).as_rotvec(degrees=True),
    "matrix": lambda x: Rotation.from_matrix(Rotation(x).as_matrix()).as_quat(),
    "mrp": lambda x: Rotation.from_mrp(x[:3]).inv().as_mrp(),
    "products": lambda x: (TURN * Rotation.from_quat(x) * TURN.inv()).as_quat(),
    "captured": lambda x: TURN.apply(x[:3], inverse=True) + TURNS[int(abs(x[0])) % 3].apply(x[1:]),
    "stacks": lambda x: (Rotation.from_quat(x) * TURNS).apply(x[:3]) + Rotation.from_quat(x).apply(GRID[:3, :3]),
    "items": lambda x: [turn.magnitude() for turn in Rotation.from_rotvec([x[:3], x[1:]])],
    "class": lambda x: x * isinstance(Rotation.from_quat(x), Rotation),
} | {seq: lambda x, seq=seq: Rotation.from_quat(x).as_euler(seq) for seq in ("xyz", "ZYX", "yxz", "zxz", "XZX")}

CURVES = {
    "cubic": interpolate.CubicSpline(T, Y),
    "periodic": interpolate.CubicSpline(T, np.append(Y[:-1], Y[0]), bc_type="periodic"),
    "columns": interpolate.PchipInterpolator(T, GRID[:2], axis=1, extrapolate=False),
    "akima": interpolate.Akima1DInterpolator(T, Y),
    "b-spline": interpolate.make_interp_spline(T, GRID[:, :2], k=2),
    "strict": interpolate.interp1d(T, Y),
    "filled": interpolate.interp1d(T, GRID[:2], bounds_error=False, fill_value=(-5, 5)),
}
CURVES |= {f"ext {ext}": interpolate.UnivariateSpline(T, Y, s=0.1, ext=ext) for ext in range(4)}
for kind in ("linear", "nearest", "previous", "next", "quadratic"):
    CURVES[f"interp1d {kind}"] = interpolate.interp1d(T, Y, kind, fill_value="extrapolate")
SURFACE, TCK = interpolate.RectBivariateSpline(T, T, GRID, ky=2), interpolate.splrep(T, Y)
PATH = interpolate.splprep([T, Y], s=0)[0]
GRIDS = {
    method: interpolate.RegularGridInterpolator((T, T[::-1]), GRID, method, bounds_error=False, fill_value=fill)
    for method, fill in [("linear", None), ("nearest", 9.0), ("cubic", np.nan)]
}
OTHERS = {
    "slopes": lambda x: [CURVES["cubic"](x[0], 2), CURVES["b-spline"](x[0], 1)[0], interpolate.splev(x[0], TCK, 1)],
    "path": lambda x: interpolate.splev(x[0], PATH),
    "surface": lambda x: SURFACE.ev(x[:2], x[2:]) + SURFACE(x[0], x[1]) + SURFACE.ev(x[0], x[1], dx=1, dy=1),
    "interpn": lambda x: interpolate.interpn((T, T), GRID, (x[0], x[1])),
    "bytes": lambda x: ndimage.map_coordinates(BYTES, 3 * x.reshape(2, 2), order=1),
    "vectors": lambda x: [distance.euclidean(x, Y[:4]), distance.cosine(x, Y[:4]), distance.minkowski(x, Y[:4], 3)],
    "cdist": lambda x: distance.cdist([x[:2]], GRID[:, :2], "mahalanobis", VI=np.diag([1.0, 2.0])),
    "pdist": lambda x: distance.pdist(x.reshape(4, 1), "cityblock"),
}
OTHERS |= {name: lambda x, f=f: np.concatenate([f(x[0]).ravel(), f(x[1:3]).ravel()]) for name, f in CURVES.items()}
OTHERS |= {f"grid {name}": lambda x, f=f: f(x[:2]) + f((x[2], x[3])) for name, f in GRIDS.items()}
for order, modes in enumerate([("constant", "nearest", "grid-wrap"), ("constant", "nearest", "mirror", "reflect")]):
    for mode in modes:
        options = {"order": order, "mode": mode, "cval": 4.0}
        OTHERS[f"{mode} {order}"] = lambda x, o=options: ndimage.map_coordinates(GRID, 3 * x.reshape(2, 2) + 2, **o)


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("name", ROTATIONS | OTHERS)
def test_values_are_scipys_and_its_errors_are_faults(name):
    function = (ROTATIONS | OTHERS)[name]
    traced, left_to_python = trace(function, {"": ((4,), "f")}), 0
    assert not traced.refusals
    for x in STATES:
        swept = Evaluator(traced.constants).sweep(traced.program, x.tolist())
        try:
            expected = np.array(function(x), float)
        except ValueError:
            assert swept.fault
            continue
        assert traced.shape == expected.shape
        left_to_python += bool(swept.fault)
        assert swept.fault or swept.outputs == pytest.approx(expected.ravel(), rel=1e-10, abs=1e-12, nan_ok=True)
    assert left_to_python <= 1  # At gimbal lock.


@pytest.mark.filterwarnings("error::beliefkit.CompileWarning")
def test_jacobians_hold_at_no_rotation_and_along_a_spline():
    def see(x):
        return [*(Rotation.from_rotvec(x) * Rotation.identity()).as_rotvec(), CURVES["cubic"](x[0] + 0.3)]

    model = bk.Model(bk.Motion(np.eye(3), 1), bk.Sensor(see, 1)).compile()
    expected = np.vstack([np.eye(3), [CURVES["cubic"](0.3, 1), 0, 0]])
    assert model.sensor_jacobian(np.zeros(3)) == pytest.approx(expected, abs=1e-7)
