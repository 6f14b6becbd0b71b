"""Is a filter tuned? A tuned filter's innovations are white and as large as it expects, and so are its errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from beliefkit.beliefs.names import MISSING, Names
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run
from beliefkit.learning.innovations import (
    MIN_READINGS,
    Channel,
    autocorrelation,
    bounds,
    find_outliers,
    retained_variance,
    settled,
    side,
)

SensorNames = str | Sequence[Any] | np.ndarray | None
_MOST_LABELS = 12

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
        outliers: How many readings are far outside the spread of the others, not counting those that only follow one
            that threw the belief off. The tests leave both kinds out.
        notes: A sentence for each thing that is worth knowing but is no fault.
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
    outliers: int = 0
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        if self.ok is None:
            return (
                f"Too little to check: it takes {MIN_READINGS} steps with innovations, which only Gaussian "
                "filters have, or with the truth."
            )
        lines = ["The filter looks tuned." if self.ok else "The filter does not look tuned.", *self.findings]
        if self.ok and self.coverage is None and self.truth_coverage is not None:
            lines = ["The belief agrees with the truth. With no innovations, the sensor's noise was not tested."]
        lines += self.notes
        if self.nis_bounds:
            whiteness = {True: "innovations white; ", False: "innovations correlated; ", None: ""}[self.white]
            lines.append(
                f"NIS per component {self.nis:.2f} (expected {self.nis_bounds[0]:.2f} to {self.nis_bounds[1]:.2f}); "
                f"{whiteness}{self.coverage:.1%} of readings inside the 95% prediction."
            )
        if self.nees_bounds:
            low, high = self.nees_bounds
            lines.append(f"NEES per component {self.nees:.2f} (expected {low:.2f} to {high:.2f}).")
        if self.truth_coverage is not None:
            lines.append(f"{self.truth_coverage:.1%} of true states inside the 95% belief.")
        return "\n".join(lines)


def check(
    run: Run,
    truth: ArrayLike | None = None,
    sensor: SensorNames = None,
    columns: Mapping[Any, Sequence[str]] | None = None,
) -> Verdict:
    """Test a run's NIS, whiteness and coverage, and its NEES if the true states are given.

    `truth` is shaped like `run.mean`, with NaN where it is unknown; for a discrete model it has a state for each
    step. `sensor` is what was passed to `run`, so that each sensor is judged apart. The tests of innovations need
    the steps' `nis`, `innovation` and `innovation_std`, as from a Gaussian or ensemble filter. Others need `truth`.
    `columns` names the components of each sensor's reading for the findings; a lone sensor's key is None.
    """
    if not isinstance(run, Run):
        raise ModelError(f"run: expected the result of a filter's run, not a {type(run).__name__}")
    lost = np.ravel(run.steps.get("lost", False))
    verdict = Verdict(None, (), lost=int(lost.sum()))
    readings = _readings_of(run, sensor)
    if readings is not None:
        verdict = _check_gate(_check_innovations(verdict, readings, columns or {}), readings)
    elif verdict.lost:
        verdict = _with_finding(verdict, f"The track was lost at {verdict.lost} of {lost.size} steps.")
    if (depleted := np.ravel(run.steps.get("depleted", False))).any():
        where = f"at {depleted.sum()} of {depleted.size} steps"
        verdict = _with_finding(verdict, f"Too few independent particles were left to trust the cloud {where}.")
    if truth is not None and run.mean is None:
        verdict = _check_states(verdict, run, truth)
    elif truth is not None:
        verdict = _check_errors(verdict, run, truth, readings)
    tested = verdict.findings or verdict.coverage is not None or verdict.truth_coverage is not None
    return replace(verdict, ok=not verdict.findings if tested else None)


def wild_readings(run: Run, sensor: SensorNames = None) -> np.ndarray | None:
    """Which steps `check` counts as outliers, or None if it has too few innovations to tell."""
    if (readings := _readings_of(run, sensor)) is None:
        return None
    wild = np.zeros_like(readings.seen)
    wild[readings.seen] = readings.wild
    return wild


def _with_finding(verdict: Verdict, finding: str) -> Verdict:
    return replace(verdict, findings=(*verdict.findings, finding))


class _Readings:
    """The steps of a run that have innovations, tracks end to end, with the outliers among them marked."""

    def __init__(self, run: Run, seen: np.ndarray, sensor: SensorNames) -> None:
        steps, self.seen = run.steps, seen
        self.nis, self.sensors = steps.nis[seen], _sensor_names(sensor, seen.shape)[seen]
        self.rejected, self.lost = (
            np.broadcast_to(steps.get(key, False), seen.shape)[seen] for key in ("rejected", "lost")
        )
        with np.errstate(all="ignore"):
            scores = (steps.innovation / steps.innovation_std)[seen]
            self.sizes = np.isfinite(scores).sum(axis=1)
            self.scores = np.where(np.isfinite(scores), scores, np.nan)
            mean_square = (self.nis / self.sizes)[:, None]
            if run.probs is not None:
                # A mixture's spread allows for modes that rarely happen, so its innovations tell only their sign.
                self.scores = np.sign(self.scores) * np.sqrt(mean_square)
            self.outlying, disturbed = find_outliers(
                np.hstack([self.scores**2, mean_square]), self.sensors, self.rejected, self.lost
            )
        self.wild = self.outlying & (~disturbed | (self.rejected & ~self.lost))
        self.inlying = ~self.outlying & ~disturbed
        if self.inlying.sum() < MIN_READINGS:
            self.inlying = ~self.outlying
        self.retained = retained_variance(self.nis[self.rejected], self.sizes[self.rejected])

    def judged(self) -> np.ndarray:
        """The readings whose NIS is chi-square if the filter is tuned."""
        judged = self.inlying.copy()
        for name in np.unique(self.sensors[self.inlying]):
            own = self.inlying & (self.sensors == name)
            judged[own] = settled(self.rejected[own])
        return judged

    def channels(self, columns: Mapping[Any, Sequence[str]]) -> dict[str, Channel]:
        """Each component of each sensor that has readings enough, by a label for it."""
        channels = {}
        for name in np.unique(self.sensors):
            present = ~np.isnan(self.scores) & (self.inlying & (self.sensors == name))[:, None]
            labels = [f"{name or 'reading'}[{place}]" for place in range(present.shape[1])]
            if not present[:, 1:].any():
                labels = [str(name)]
            # A rotation has more columns than innovations, so that none of those has a column of its own.
            elif 0 < len(names := columns.get(name or None, ())) <= len(labels) and present[:, len(names) - 1].any():
                labels[: len(names)] = [f"{name} {each}".lstrip() for each in names]
            for place in np.flatnonzero(present.sum(axis=0) >= MIN_READINGS):
                own = present[:, place]
                scores, rejected = self.scores[own, place], self.rejected[own]
                channels[labels[place]] = Channel(scores[settled(rejected)], scores[~rejected], self.retained)
        return channels


def _readings_of(run: Run, sensor: SensorNames) -> _Readings | None:
    steps = run.steps
    if not {"nis", "innovation", "innovation_std"} <= steps.keys():
        return None
    seen = ~np.isnan(steps.nis) & (np.isfinite(steps.innovation) & (steps.innovation_std > 0)).any(axis=-1)
    return _Readings(run, seen, sensor) if seen.sum() >= MIN_READINGS else None


def _sensor_names(sensor: SensorNames, shape: tuple[int, ...]) -> np.ndarray:
    if sensor is None or isinstance(sensor, str):
        return np.full(shape, sensor or "")
    names = np.full(shape, "", object)
    try:
        if len(shape) == 2:
            for row, track in zip(names, sensor, strict=True):
                row[: None if isinstance(track, str) else len(track)] = track
        else:
            names[:] = sensor
    except (TypeError, ValueError):
        raise ModelError(f"sensor: expected a name for each of the run's {shape[-1]} steps") from None
    return names.astype(str)


def _some_of(labels: Sequence[str]) -> str:
    rest = len(labels) - _MOST_LABELS
    return ", ".join(labels[:_MOST_LABELS]) + (f" and {rest:,} more" if rest > 0 else "")


def _check_innovations(verdict: Verdict, readings: _Readings, columns: Mapping[Any, Sequence[str]]) -> Verdict:
    """Judge each component of each sensor, and then all together."""
    channels = readings.channels(columns)
    cases: dict[tuple[int, int], list[str]] = {}  # The labels, by their key in `_DIAGNOSES`.
    for label, channel in channels.items():
        if (case := channel.test(len(channels))) != (0, 0):
            cases.setdefault(case, []).append(label)
    for (size, lag), labels in cases.items():
        noises = zip(("process", "sensor"), _DIAGNOSES[size, lag], strict=True)
        faults = " and ".join(f"the {noise} noise looks {fault}" for noise, fault in noises if fault)
        signs = []
        if size:
            ratio = np.sqrt(np.mean(np.concatenate([channels[label].scores for label in labels]) ** 2))
            signs.append(f"are {ratio:.2g} times the size expected")
        if lag:
            signs.append("keep their sign, so the filter lags" if lag > 0 else "alternate, so the filter chases noise")
        faults = f"For {_some_of(labels)}, {faults}" if len(channels) > 1 else faults.capitalize()
        verdict = _with_finding(verdict, f"{faults}: the innovations {' and '.join(signs)}.")

    judged, allowance = readings.judged(), readings.retained**-0.5
    count = max(1, readings.sizes[judged].sum())
    nis = float(readings.nis[judged].sum() / count)
    if not cases and judged.any() and side(nis, bounds(count, 3, allowance)):
        verdict = _with_finding(
            verdict, "Each component fits alone but not together: the noise's correlations look wrong."
        )

    def overall(noise: int) -> str | None:
        faults = {_DIAGNOSES[case][noise] for case in cases} - {None}
        return "mixed" if len(faults) > 1 else next(iter(faults), None)

    return replace(
        verdict,
        process_noise=overall(0),
        sensor_noise=overall(1),
        nis=nis,
        nis_bounds=bounds(count, 1, allowance),
        white=not any(lag for _, lag in cases),
        coverage=float(np.mean(special.chdtrc(readings.sizes, readings.nis) > 0.05)),
    )


def _check_gate(verdict: Verdict, readings: _Readings) -> Verdict:
    """Report outliers, rejections and lost tracks. Those that a gate brings on a true model are only notes."""
    outlying, rejected, count = readings.outlying, readings.rejected, len(readings.nis)
    many, mistuned = max(3, 0.05 * count), bool(verdict.findings)
    findings, notes = list(verdict.findings), []
    wild = int(readings.wild.sum())
    if (readings.wild & ~rejected).any():
        findings.append(
            f"{wild} of {count} readings are far outside the spread of the others. "
            "If they are outliers, give the sensor a gate; if the motion changes, try mode switching."
        )
    elif wild:
        others = f" It also rejected {rejected.sum() - wild} that may be sound." if rejected.sum() > wild else ""
        notes.append(f"{wild} of {count} readings are outliers, which the gate rejected.{others}")
    if (outlying & rejected).sum() > many or (mistuned and rejected.sum() > many):
        findings.append(f"The gate rejected {rejected.sum()} of {count} readings: too little noise, or outliers.")
    if verdict.lost:
        where = f"The track was lost at {verdict.lost} of {readings.seen.size} steps"
        # A tight gate leaves the belief overconfident, so the readings that it shuts out look farther than they are.
        far = outlying & (readings.nis * readings.retained**2 > 25)
        if mistuned or (readings.lost & (far | ~rejected)).any():
            findings.append(f"{where}.")
        else:
            notes.append(f"{where}, where the gate shut out sound readings. A wider gate would keep it.")
    return replace(
        verdict,
        findings=tuple(findings),
        notes=tuple(notes),
        rejected=int(rejected.sum()),
        outliers=wild,
    )


def _correlation_time(series: np.ndarray, power: int = 2) -> float:
    """The integrated autocorrelation time of a normal series' squares, or its values: how many count as one."""
    correlations = autocorrelation(series, len(series) // 4)
    return float(1 + 2 * np.sum(correlations[np.cumprod(correlations > 0) > 0] ** power))


def _check_errors(verdict: Verdict, run: Run, truth: ArrayLike, readings: _Readings | None) -> Verdict:
    """For a continuous state: the NEES of the components that are known."""
    try:
        truth = np.ma.filled(np.ma.array(truth, float), np.nan)
        truth = truth[..., None] if truth.shape == run.mean.shape[:-1] else truth
        if truth.shape != run.mean.shape:
            raise ValueError
    except (TypeError, ValueError):
        raise ModelError(f"truth: expected shape {run.mean.shape}, as the run's mean, with NaN where unknown") from None
    size = run.space.dof
    errors, std = run.space.minus(run.mean, truth).reshape(-1, size), run.std.reshape(-1, size)
    known = np.isfinite(errors) & (std > 0)
    steps, allowance = known.any(axis=1), 1.0
    if readings is not None:
        steps[readings.seen.ravel()] &= readings.judged() & ~readings.rejected
        allowance = 1 / readings.retained
    if steps.sum() < MIN_READINGS:
        return verdict
    scale = np.divide(1, std, out=np.zeros_like(std), where=known)[steps]
    scores = np.where(known, errors, 0)[steps] * scale
    if run.deviations is None or run.deviations.shape[-2] >= size:
        cov = run.cov.reshape(-1, size, size)[steps] * scale[:, :, None] * scale[:, None, :]
        nees, freedom = _joint_nees(scores, cov)
        count, covered = freedom.sum(), special.chdtrc(freedom, nees) > 0.05
        mean = float(nees.sum() / count)
    else:
        # Fewer members than components give a singular covariance, so each component is judged by its own spread.
        members, each = run.deviations.shape[-2], scores[known[steps]] ** 2
        count = _effective_count(run.deviations.reshape(-1, members, size)[steps] * scale[:, None])
        mean, covered = float(each.mean()), special.chdtrc(1, each) > 0.05
        allowance *= (members + 1) / max(members - 3, 1)  # The mean square of one more draw from the members' source.
    limits = bounds(max(1, count / max(map(_correlation_time, scores.T))), 1, allowance)
    if side(mean, limits):
        fault = "overconfident" if mean > 1 else "underconfident"
        finding = f"The filter is {fault}: its errors are {np.sqrt(mean):.2g} times the size that it reports."
        verdict = _with_finding(verdict, finding)
    return replace(verdict, nees=mean, nees_bounds=limits, truth_coverage=float(covered.mean()))


def _joint_nees(errors: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each step's e' P⁺ e, and the rank of its P."""
    variances, axes = np.linalg.eigh(cov)
    real = variances > 1e-12
    nees = np.sum(np.einsum("tij,ti->tj", axes, errors) ** 2 / np.where(real, variances, np.inf), axis=1)
    return nees, real.sum(axis=1)


def _effective_count(deviations: np.ndarray) -> float:
    """Satterthwaite's degrees of freedom (tr C)² / tr C², summed over steps. D D' has the traces of C = D' D."""
    gram = deviations @ deviations.swapaxes(1, 2)
    return float(np.sum(np.trace(gram, axis1=1, axis2=2) ** 2 / np.sum(gram**2, axis=(1, 2))))


def _check_states(verdict: Verdict, run: Run, truth: Any) -> Verdict:
    """For a discrete state: how often the truth is among the likeliest states that hold 95%, and its probability."""
    probs = run.probs.reshape(-1, run.probs.shape[-1])
    truth = np.ravel(truth) if run.probs.ndim == 3 else truth
    if not hasattr(truth, "__len__") or len(truth) != len(probs):
        raise ModelError(f"truth: expected a state for each of the {len(probs)} steps")
    states = Names("state", run.names or probs.shape[1]).indices(truth)
    probs, states = probs[states != MISSING], states[states != MISSING]
    if len(states) < MIN_READINGS:
        return verdict
    likelier = np.sum(probs, axis=1, where=probs > probs[np.arange(len(states)), states, None])
    missed = likelier >= 0.95
    standard_error = np.sqrt(0.05 * 0.95 * _correlation_time(missed - missed.mean()) / len(missed))
    if missed.mean() > 0.05 + max(0.02, 4 * standard_error):
        finding = f"The filter is overconfident: the truth is outside its 95% set at {missed.mean():.0%} of steps."
        verdict = _with_finding(verdict, finding)
    elif fault := _calibration(probs, states):
        chance, expected = probs[np.arange(len(states)), states].mean(), np.sum(probs**2, axis=1).mean()
        finding = f"it gives the true state a probability of {chance:.0%} on average, and expects {expected:.0%}."
        verdict = _with_finding(
            verdict, f"The filter is {'overconfident' if fault < 0 else 'underconfident'}: {finding}"
        )
    return replace(verdict, truth_coverage=float(1 - missed.mean()))


def _calibration(probs: np.ndarray, outcomes: np.ndarray) -> int:
    """Whether the outcomes were given less probability than the rows expect (-1), more (1), or neither.

    This is Spiegelhalter's test of the Brier score, for any number of outcomes and for steps that are correlated.
    """
    expected = np.sum(probs**2, axis=1)
    excess = probs[np.arange(len(outcomes)), outcomes] - expected
    variance = max(np.mean(np.sum(probs**3, axis=1) - expected**2), np.var(excess))
    standard_error = np.sqrt(variance * _correlation_time(excess - excess.mean(), power=1) / len(excess))
    limit = max(0.02, 4 * standard_error)
    return side(excess.mean(), (-limit, limit))
