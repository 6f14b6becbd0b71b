"""Track a hidden state: one model in ordinary NumPy runs in every filter, at native speed."""

from importlib import import_module
from typing import Any

from beliefkit import forks  # noqa: F401  It must see every fork.
from beliefkit.display import Displayed

__version__ = "0.2.0"

# Names load on first use, so that importing the package pays for no heavy library.
_HOMES = {
    "Belief": "beliefs.base",
    "CompiledModel": "models.compiled.batches",
    "Filter": "filters.base",
    "Gate": "filters.gating",
    "Space": "numerics.spaces",
    "Ensemble": "filters.ensemble",
    "EnsembleKalmanFilter": "filters.ensemble",
    "Particles": "beliefs.particles",
    "ParticleFilter": "filters.particle.filter",
    "GaussianParticles": "beliefs.gaussian_particles",
    "RaoBlackwellizedFilter": "filters.rao_blackwellized.filter",
    "KLD": "filters.particle.resampling",
    "resample": "filters.particle.resampling",
    "Timeline": "filters.timeline",
    "MultiTracker": "tracking.tracker",
    "TrackHistory": "tracking.sets",
    "TrackSet": "tracking.sets",
    "choose_filter": "filters.choose",
    "Gaussian": "beliefs.gaussian",
    "Mixture": "beliefs.mixture",
    "Uniform": "beliefs.uniform",
    "Model": "models.model",
    "Motion": "models.motion",
    "Sensor": "models.sensor",
    "KalmanFilter": "filters.extended",
    "ExtendedKalmanFilter": "filters.extended",
    "UnscentedKalmanFilter": "filters.unscented",
    "InteractingFilter": "filters.imm",
    "CompileWarning": "errors",
    "Categorical": "beliefs.categorical",
    "DiscreteFilter": "filters.discrete.filter",
    "DiscreteModel": "models.discrete.model",
    "Policy": "models.discrete.policy",
    "evaluate": "decisions.evaluation",
    "fit_tables": "learning.em",
    "fit_tables_many": "learning.em",
    "expected_reward": "decisions.lookahead",
    "information_gain": "decisions.lookahead",
    "observation_distribution": "decisions.lookahead",
    "Plan": "decisions.tree_search.planner",
    "Planner": "decisions.tree_search.planner",
    "qmdp": "decisions.mdp",
    "read_policy": "io.pomdp.policies",
    "write_policy": "io.pomdp.policies",
    "read_pomdp": "io.pomdp.reader",
    "solve": "decisions.point_based.solver",
    "write_pomdp": "io.pomdp.writer",
    "FormatError": "errors",
    "ImpossibleObservation": "errors",
    "LostTrackWarning": "errors",
    "ModelError": "errors",
    "Run": "filters.run",
    "Stack": "beliefs.stack",
    "Step": "beliefs.step",
    "Covariance": "learning.parameters",
    "Fit": "learning.fitting",
    "Parameter": "learning.parameters",
    "Probabilities": "learning.parameters",
    "Verdict": "learning.checking",
    "check": "learning.checking",
    "fit": "learning.fitting",
    "fit_many": "learning.fitting",
    "load": "io.storage",
    "read_log": "io.logs.log",
    "save": "io.storage",
    "animate": "viz.animation",
    "plot": "viz.overview",
    "plot_belief": "viz.beliefs",
    "plot_encounter": "viz.encounter",
    "plot_ess": "viz.diagnostics",
    "plot_estimate": "viz.runs",
    "plot_innovations": "viz.diagnostics",
    "plot_nis": "viz.diagnostics",
    "plot_objects": "viz.objects",
    "plot_probs": "viz.runs",
    "plot_track": "viz.runs",
}
__all__ = list(_HOMES)
Displayed.draw = lambda subject: import_module("beliefkit.viz.notebook").as_html(subject)


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("beliefkit.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'beliefkit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"beliefkit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "testing", "__version__"]
