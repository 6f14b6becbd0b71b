"""Is a filter tuned? A tuned filter's innovations are white and as large as it expects, and so are its errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from beliefkit.beliefs.names import MISSING, Names
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run

_FALSE_ALARMS = 0.003  # For each of the three kinds of test, so about 1% of tuned runs get a finding.
_WINDOWS = np.array([1, 4, 16, 64])
_MIN_READINGS = 10
# On a long run anything is significant, so a finding must also be large enough to matter.
_MIN_RATIO, _MIN_CORRELATION = 1.15, 0.05

# The size of the innovations and the sign of their correlation, against the process and the sensor noise.
# Correlation tells the ratio of the two: a filter that trusts its model too much lags, one that trusts its sensor
# too much overshoots. Size then tells which of them is at fault.
_DIAGNOSES = {
    (1, 1): ("too small", None),
    (1, 0): ("too small", "too small"),
    (1, -1): (None, "too small"),
    (0, 1): ("too small", "too large"),
    (0, -1): ("too large", "too small"),
    (-1, 1): (None, "too large"),
    (-1, 0): ("too large", "too large"),
    (-1, -1): ("too large", None),
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """The result of `check`. Its `str` says it in plain words. A figure that could not be taken is None.

    Attributes:
        ok: Whether nothing was found wrong; None if there was nothing to test.
        findings: A sentence for each thing found wrong.
        process_noise, sensor_noise: "too small", "too large", "mixed" where readings disagree, or None.
        nis, nees: The mean per component, so that 1 is ideal, with `nis_bounds` and `nees_bounds` around 1.
        white: Whether successive innovations are uncorrelated.
        coverage: The share of readings inside the filter's 95% prediction, and `truth_coverage` that of true states
            inside its 95% belief.
        rejected, lost: How many readings the gate rejected, and how often the track was lost.
    """

    ok: bool | None
    findings: tuple[str, ...]
    process_noise: str | None = None
    sensor_noise: str | None = None
    nis: float | None = None
    nis_bounds: tuple[float, float] | None = None
    white: bool | None = None
    coverage: float | None = None
    nees: float | None = None
    nees_bounds: tuple[float, float] | None = None
    truth_coverage: float | None = None
    rejected: int = 0
    lost: int = 0

    def __repr__(self) -> str:
        if self.ok is None:
            return (
                f"Too little to check: it takes {_MIN_READINGS} steps with innovations, which only Gaussian "
                "filters have, or with the truth."
            )
        lines = ["The filter looks tuned." if self.ok else "The filter does not look tuned.", *self.findings]
        if self.nis_bounds:
            lines.append(
                f"NIS per component {self.nis:.2f} (expected {self.nis_bounds[0]:.2f} to {self.nis_bounds[1]:.2f}); "
                f"{ {True: 'innovations white; ', False: 'innovations correlated; ', None: ''}[self.white] }"
                f"{self.coverage:.1%} of readings inside the 95% prediction."
            )
        if self.nees_bounds:
            low, high = self.nees_bounds
            lines.append(f"NEES per component {self.nees:.2f} (expected {low:.2f} to {high:.2f}).")
        if self.truth_coverage is not None:
            lines.append(f"{self.truth_coverage:.1%} of true states inside the 95% belief.")
        return "\n".join(lines)


def check(run: Run, truth: Any = None, sensor: Any = None) -> Verdict:
    """Test a run's NIS, whiteness and coverage, and its NEES if the true states are given.

    `truth` is shaped like `run.mean`, with NaN where it is unknown; for a discrete model it has a state for each
    step. `sensor` is what was passed to `run`, so that each sensor is judged apart. Only Gaussian filters have
    innovations, so the others need `truth`.
    """
    if not isinstance(run, Run):
        raise ModelError(f"run: expected the result of a filter's run, not a {type(run).__name__}")
    findings: list[str] = []
    figures: dict[str, Any] = {}
    if "innovation" in run.steps:
        figures |= _innovations(run, sensor, findings)
    if truth is not None:
        figures |= (_states if run.mean is None else _errors)(run, truth, findings)
    if lost := int(np.count_nonzero(run.steps.get("lost", ()))):
        findings.append(f"The track was lost at {lost} of {run.steps.lost.size} steps.")
    return Verdict(not findings if figures or findings else None, tuple(findings), lost=lost, **figures)


def _bounds(count: float, tests: int = 1) -> tuple[float, float]:
    """The range for the mean of `count` squared standard normals."""
    tail = _FALSE_ALARMS / tests / 2
    low, high = special.chdtri(count, [1 - tail, tail]) / count
    return float(min(low, 1 / _MIN_RATIO)), float(max(high, _MIN_RATIO))


def _side(value: float, bounds: tuple[float, float]) -> int:
    return int(value > bounds[1]) - int(value < bounds[0])


def _autocorrelation(series: np.ndarray, lags: int) -> np.ndarray:
    """At lags from 1, about zero and not about the mean, so that a bias counts."""
    power = np.abs(np.fft.rfft(series, 1 << int(len(series) + lags).bit_length())) ** 2
    products = np.fft.irfft(power)[: lags + 1]
    return products[1:] / (products[0] or 1)


def _lagging(scores: np.ndarray, tests: int) -> int:
    """The sign of the innovations' correlation, or 0. A slow filter's is faint but long, so lags are summed."""
    windows = _WINDOWS[max(1, len(scores) // 50) >= _WINDOWS]
    sums = np.cumsum(_autocorrelation(scores, windows[-1]))[windows - 1]
    # One plus twice the sum is the power at low frequency, whose logarithm is nearer to normal.
    sums = np.where(windows > 1, np.log(np.maximum(1 + 2 * sums, 1e-9)) / 2, sums)
    strength = np.abs(sums) * np.sqrt(len(scores) / windows) * (np.abs(sums) > _MIN_CORRELATION)
    limit = -special.ndtri(_FALSE_ALARMS / tests / len(windows) / 2)
    return int(np.sign(sums[strength.argmax()])) if strength.max() > limit else 0


def _innovations(run: Run, sensor: Any, findings: list[str]) -> dict[str, Any]:
    steps = run.steps
    nis, rejected = steps.nis.ravel(), np.ravel(steps.get("rejected", False))
    with np.errstate(all="ignore"):
        scores = (steps.innovation / steps.innovation_std).reshape(len(nis), steps.innovation.shape[-1])
    sizes = np.isfinite(scores).sum(axis=1)
    seen = np.isfinite(nis) & (sizes > 0)
    if seen.sum() < _MIN_READINGS:
        return {}
    used = seen & ~rejected
    if rejected.sum() > max(3, 0.05 * seen.sum()):
        findings.append(f"The gate rejected {rejected.sum()} of {seen.sum()} readings: too little noise, or outliers.")
        used = seen
    tails = special.chdtrc(sizes, nis)
    figures: dict[str, Any] = {
        "nis": float(nis[used].sum() / sizes[used].sum()),
        "nis_bounds": _bounds(sizes[used].sum()),
        "coverage": float(np.mean(tails[seen] > 0.05)),
        "rejected": int(rejected.sum()),
    }
    # A few wild readings, with the echo that each leaves in the next steps, are not a sign of too little noise.
    wild = used & (tails < 1e-6)
    if not findings and figures["nis"] > figures["nis_bounds"][1] and wild.any() and np.median(tails[used]) > 0.35:
        findings.append(
            f"{wild.sum()} of {seen.sum()} readings are far outside the prediction while most fit. "
            "If they are outliers, give the sensor a gate; if the motion changes, try mode switching."
        )
        return figures
    if run.probs is not None:
        # A mixture's spread allows for modes that rarely happen, so its innovations tell only their sign.
        scores = np.sign(scores) * np.sqrt(nis / np.maximum(sizes, 1))[:, None]
    figures |= _diagnose(scores[used], _sensor_names(sensor, steps.nis.shape)[used], findings)
    if not findings and _side(figures["nis"], _bounds(sizes[used].sum(), 3)):
        findings.append("Each component fits alone but not together: the noise's correlations look wrong.")
    return figures


def _sensor_names(sensor: Any, shape: tuple[int, ...]) -> np.ndarray:
    names = np.full(shape, "", object)
    try:
        if len(shape) == 2 and sensor is not None and not isinstance(sensor, str):
            for row, track in zip(names, sensor, strict=True):
                row[: len(track)] = track
        elif sensor is not None:
            names[:] = sensor
    except (TypeError, ValueError):
        raise ModelError(f"sensor: expected a name for each of the run's {shape[-1]} steps") from None
    return names.ravel().astype(str)


def _diagnose(scores: np.ndarray, sensors: np.ndarray, findings: list[str]) -> dict[str, Any]:
    """Judge each component of each sensor."""
    series = {}
    for name in np.unique(sensors):
        columns = [column[np.isfinite(column)] for column in scores[sensors == name].T]
        columns = columns[: max(place for place, column in enumerate(columns) if len(column)) + 1]
        for place, column in enumerate(columns):
            if len(column) >= _MIN_READINGS:
                series[f"{name or 'reading'}[{place}]" if len(columns) > 1 else str(name)] = column
    cases: dict[tuple[int, int], list[str]] = {}
    for label, column in series.items():
        case = _side(np.mean(column**2), _bounds(len(column), len(series))), _lagging(column, len(series))
        if case != (0, 0):
            cases.setdefault(case, []).append(label)
    for (size, lag), labels in cases.items():
        noises = zip(("process", "sensor"), _DIAGNOSES[size, lag], strict=True)
        faults = " and ".join(f"the {noise} noise looks {fault}" for noise, fault in noises if fault)
        signs = []
        if size:
            ratio = np.sqrt(np.mean(np.concatenate([series[label] for label in labels]) ** 2))
            signs.append(f"are {ratio:.2g} times the size expected")
        if lag:
            signs.append("keep their sign, so the filter lags" if lag > 0 else "alternate, so the filter chases noise")
        where = f"For {', '.join(labels)}, t" if len(series) > 1 else "T"
        findings.append(f"{where}{faults[1:]}: the innovations {' and '.join(signs)}.")

    def overall(noise: int) -> str | None:
        faults = {_DIAGNOSES[case][noise] for case in cases} - {None}
        return "mixed" if len(faults) > 1 else next(iter(faults), None)

    return {"process_noise": overall(0), "sensor_noise": overall(1), "white": not any(lag for _, lag in cases)}


def _correlation_time(series: np.ndarray) -> float:
    """How many successive values count as one: errors last, so they are fewer than they seem."""
    correlations = _autocorrelation(series, len(series) // 4)
    return float(1 + 2 * np.sum(correlations[np.cumprod(correlations > 0) > 0] ** 2))


def _errors(run: Run, truth: Any, findings: list[str]) -> dict[str, Any]:
    try:
        truth = np.ma.filled(np.ma.array(truth, float), np.nan)
        truth = truth[..., None] if truth.shape == run.mean.shape[:-1] else truth
        if truth.shape != run.mean.shape:
            raise ValueError
    except (TypeError, ValueError):
        raise ModelError(f"truth: expected shape {run.mean.shape}, as the run's mean, with NaN where unknown") from None
    size = truth.shape[-1]
    errors, std = (run.mean - truth).reshape(-1, size), run.std.reshape(-1, size)
    angles = list(run.angles)
    errors[:, angles] = (errors[:, angles] + np.pi) % (2 * np.pi) - np.pi
    known = np.isfinite(errors) & (std > 0)
    steps = known.any(axis=1)
    if steps.sum() < _MIN_READINGS:
        return {}
    scale = np.divide(1, std, out=np.zeros_like(std), where=known)[steps]
    scores = np.where(known, errors, 0)[steps] * scale
    spreads, axes = np.linalg.eigh(run.cov.reshape(-1, size, size)[steps] * scale[:, :, None] * scale[:, None, :])
    real = spreads > 1e-12
    nees = np.sum(np.einsum("tij,ti->tj", axes, scores) ** 2 / np.where(real, spreads, np.inf), axis=1)
    count = real.sum()
    mean, bounds = float(nees.sum() / count), _bounds(max(1, count / max(map(_correlation_time, scores.T))))
    if side := _side(mean, bounds):
        fault = "overconfident" if side > 0 else "underconfident"
        findings.append(f"The filter is {fault}: its errors are {np.sqrt(mean):.2g} times the size that it reports.")
    covered = special.chdtrc(real.sum(axis=1), nees) > 0.05
    return {"nees": mean, "nees_bounds": bounds, "truth_coverage": float(covered.mean())}


def _states(run: Run, truth: Any, findings: list[str]) -> dict[str, Any]:
    """For a discrete state: how often the truth is among the likeliest states that together hold 95%."""
    probs = run.probs.reshape(-1, run.probs.shape[-1])
    truth = np.ravel(truth) if run.probs.ndim == 3 else truth
    if not hasattr(truth, "__len__") or len(truth) != len(probs):
        raise ModelError(f"truth: expected a state for each of the {len(probs)} steps")
    states = Names("state", run.names or probs.shape[1]).indices(truth)
    probs, states = probs[states != MISSING], states[states != MISSING]
    if len(states) < _MIN_READINGS:
        return {}
    likelier = np.sum(probs, axis=1, where=probs > probs[np.arange(len(states)), states, None])
    missed = likelier >= 0.95
    standard_error = np.sqrt(0.05 * 0.95 * _correlation_time(missed - missed.mean()) / len(missed))
    if missed.mean() > 0.05 + max(0.02, 4 * standard_error):
        findings.append(
            f"The filter is overconfident: the truth is outside its 95% set at {missed.mean():.0%} of steps."
        )
    return {"truth_coverage": float(1 - missed.mean())}
