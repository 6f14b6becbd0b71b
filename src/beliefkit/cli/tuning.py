"""Fitting the numbers in a model file."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

import numpy as np

from beliefkit.cli.gps import GpsJob
from beliefkit.cli.imu import ImuJob
from beliefkit.cli.job import Job
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.io.logs.log import Steps
from beliefkit.io.models.files import NOISE_FACTORS, PomdpFile, PythonFile, TomlFile
from beliefkit.io.tables.table import listing
from beliefkit.learning.em import PARTS, fit_tables, fit_tables_many
from beliefkit.learning.fitting import fit, fit_many
from beliefkit.learning.parameters import Covariance, Free, Multiple, Parameter, Probabilities
from beliefkit.models.discrete.model import DiscreteModel

NOISE = {"noise_cov", "noise_density", "turn_density", "action_noise_cov"}
_POSITIVE = NOISE | {"cov", "rate", "std", "degrees_of_freedom"}
_TABLES = {"transition", "observation", "switching"}
_SIGNED = {"matrix", "control", "mean", "low", "high"}


def fit_job(job: Job, names: Sequence[str]) -> tuple[str, str, bool]:
    """The fitted file's text, a report, and whether the fit converged. With no `names`, the usual ones are fitted."""
    if isinstance(job, ImuJob):
        raise ModelError("imu: has nothing to fit. It learns the sensors' errors as it tracks")
    if isinstance(job, GpsJob):
        if names:
            raise ModelError("free: the gps preset fits the noise that its file leaves out")
        text, noise = job.fitted()
        return text, str(noise), noise.converged
    if isinstance(job.file, PomdpFile):
        job.file = job.file.as_toml()
        job.setup = job.make_setup()
    values, report, converged = fit_file(job, job.all_steps, names)
    return job.file.with_values(values), report, converged


def fit_file(job: Job, read: Callable[[], Steps], names: Sequence[str] = ()) -> tuple[dict[str, Any], str, bool]:
    """The same for a TOML or Python file, with the fitted values in place of the text. `read` gives the log."""
    file = cast(TomlFile | PythonFile, job.file)
    start = _python_start(file, names) if isinstance(file, PythonFile) else _toml_start(file, names)
    steps = read()
    many, arguments = steps.many, steps.of_all()
    try:
        if isinstance(model := job.setup.model, DiscreteModel) and (parts := _whole_tables(file, start)):
            result = (fit_tables_many if many else fit_tables)(model, learn=parts, **arguments)
            end = "converged" if result.converged else "not converged: fit the new file again to go on"
            report = f"log-likelihood {result.log_likelihood:.4f} after {len(result.history) - 1} steps of EM; {end}"
            return {key: _table_under(key, result.model) for key in start}, report, result.converged
        best = (fit_many if many else fit)(job.build, start, **arguments)
    except (ModelError, ImpossibleObservation):
        job.follower.find_fault(steps)
        raise
    fitted = file.fitted if isinstance(file, PythonFile) else {}
    kept = [f"these are for the file's {name!r} of {fitted[name]:.6g}" for name in NOISE_FACTORS if name in fitted]
    return best.parameters, "\n".join([str(best), *kept]), best.converged


def _whole_tables(file: TomlFile | PythonFile, keys: Collection[str]) -> set[str]:
    """The parts of a discrete model that the keys make up, if they are nothing but whole parts, which EM can fit."""
    parts = {key.partition(".")[0] for key in keys}
    if isinstance(file, PythonFile) or not parts <= set(PARTS):
        return set()
    left = [
        key
        for key, value in file.parameters.items()
        if key not in keys and key.partition(".")[0] in parts - {"start"} and len(Probabilities(value).start)
    ]
    return set() if left else parts


def _table_under(key: str, model: DiscreteModel) -> Any:
    part, _, action = key.partition(".")
    if part == "start":
        return model.start.probs
    tables = model.transition if part == "transition" else model.observation
    return tables[action] if isinstance(tables, dict) else tables


def _chosen(known: Sequence[str], names: Sequence[str]) -> list[str]:
    """A name stands for itself and for the keys under it."""
    chosen = []
    for name in names:
        if not (found := [key for key in known if key == name or key.startswith(f"{name}.")]):
            raise ModelError(f"free: {name!r} is none of the model file's {listing(known, 30)}")
        chosen += found
    return chosen


def _python_start(file: PythonFile, names: Sequence[str]) -> dict[str, Any]:
    if not file.parameters:
        raise ModelError(f"{file.source}: to be fitted it must define build(**parameters) and the dict `parameters`")
    return {name: file.parameters[name] for name in _chosen(list(file.parameters), names) or file.parameters}


def _toml_start(file: TomlFile, names: Sequence[str]) -> dict[str, Free]:
    free = {key: kind for key, value in file.parameters.items() if (kind := _free(key, value)) and len(kind.start)}
    if names:
        return {key: free[key] for key in _chosen(list(free), names)}
    if "transition" in file.document:
        usual = [key for key in free if not key.startswith("start.")]
    else:
        usual = [key for key in free if key.rpartition(".")[2] in NOISE]
    if not usual:
        raise ModelError(f"{file.source}: there is nothing to fit, since noise of 0 and probabilities of 0 stay 0")
    return {key: free[key] for key in usual}


def _free(key: str, value: Any) -> Free | None:
    """How the value under a key may vary, if it may."""
    first, last = key.partition(".")[0], key.rpartition(".")[2]
    if first in _TABLES or key == "start.probs":
        return Probabilities(value)
    if first in ("reward", "columns") or key.startswith("start.probs.") or last not in _POSITIVE | _SIGNED:
        return None
    array = np.array(value, float)
    if last in _SIGNED:
        return Parameter(array)
    if array.ndim < 2 or not (array - np.diag(np.diag(array))).any():
        return Parameter(array, low=0, fixed=array == 0)
    std = np.sqrt(np.diag(array))
    singular = not std.all() or np.linalg.eigvalsh(array / np.outer(std, std))[0] < 1e-6
    return Multiple(array) if singular else Covariance(array)
