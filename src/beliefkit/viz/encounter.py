"""The picture of a close approach."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from beliefkit.errors import ModelError
from beliefkit.viz import shapes, style


def plot_encounter(result: Any, *, ax: Axes | None = None) -> Axes:
    """The encounter plane of a result of `collision_probability`: the hard body, and where the other object may pass.

    The axes lie along those of the combined covariance. Where it is long and thin their scales differ.
    """
    if not hasattr(result, "plane"):
        raise ModelError(f"result: expected the result of collision_probability, not a {type(result).__name__}")
    if result.plane is None:
        raise ModelError("result: the objects have no relative velocity, so there is no encounter plane")
    variances, axes = np.linalg.eigh(result.plane.cov)
    miss, cov = np.abs(result.plane.miss @ axes)[::-1], np.diag(variances[::-1].clip(0))
    ax = style.axes(ax, 4.4)
    for sigmas in (3, 2, 1):
        ring = shapes.ellipse(miss, cov, -np.expm1(-(sigmas**2) / 2))
        ax.fill(*ring.T, facecolor=(shapes.BLUE, 0.13), edgecolor=(shapes.BLUE, 0.6), label="1, 2 and 3 σ")
    ax.plot([0, miss[0]], [0, miss[1]], ":", color=shapes.INK, linewidth=1.1)
    ax.plot(*miss, "o", color=shapes.BLUE, markersize=5, label=f"expected miss, {np.hypot(*miss):,.0f} m")
    disc = shapes.ellipse(np.zeros(2), result.radius**2 * np.eye(2), -np.expm1(-0.5))
    look: dict[str, Any] = {"facecolor": (shapes.RED, 0.35), "edgecolor": shapes.RED, "linewidth": 2}
    ax.fill(*disc.T, **look, label=f"hard body, radius {result.radius:.3g} m", zorder=3)
    style.plane(ax, "along the major axis (m)", "along the minor axis (m)")
    style.legend(ax)
    source = "" if result.method in ("2d", "square") else ", which does not rest on this flat picture"
    size = f"below {result.value:.2g}" if result.is_bound else f"{result.value:.2g}"
    if result.error > result.value > 0:
        source = f", but with an error of {result.error:.1g}"
    style.title(ax, f"Collision probability {size}, by the {result.method} method{source}")
    return ax
