"""The hook by which a notebook shows a belief or a run."""

from importlib import import_module
from typing import Any


def as_html(subject: Any) -> str:
    """Drawing lives in a layer above, and is loaded only when a notebook asks."""
    return import_module("beliefkit.viz.notebook").as_html(subject)
