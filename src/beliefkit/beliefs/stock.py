"""Reading the belief that a filter of one's own gives."""

from typing import Any

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError


def as_stock(belief: Any, name: str = "belief") -> Categorical | Continuous:
    """One of the library's beliefs as it is, and any other by what a `Run` keeps of it."""
    if isinstance(belief, Categorical | Continuous):
        return belief
    if hasattr(belief, "mean") and hasattr(belief, "cov"):
        return Gaussian(belief.mean, belief.cov)
    if hasattr(belief, "probs"):
        return Categorical(belief.probs)
    raise ModelError(f"{name}: expected a belief, with a mean and cov or with probs, not a {type(belief).__name__}")
