"""Recurrent agents that learn to act from observations alone, and models as Gymnasium environments."""

try:
    import gymnasium  # noqa: F401
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"beliefkit.neural needs PyTorch and Gymnasium, and {error.name} is missing. "
        "Install them with: pip install torch gymnasium",
        name=error.name,
    ) from None

from beliefkit.neural.environments import ModelEnv, ModelVectorEnv
from beliefkit.neural.network import DRQN, Memory
from beliefkit.neural.probing import Probe, probe
from beliefkit.neural.scoring import evaluate
from beliefkit.neural.training import Trainer, train
from beliefkit.neural.wrapper import BeliefObservation

__all__ = [
    "DRQN",
    "BeliefObservation",
    "Memory",
    "ModelEnv",
    "ModelVectorEnv",
    "Probe",
    "Trainer",
    "evaluate",
    "probe",
    "train",
]
