"""Polars in a forked process. Its threads do not survive a fork, and work that is handed to them waits for ever."""

import os
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_WORKER = re.compile(rb"polars-\d|async-executor|tokio")  # The names of the threads that Polars starts on first use.
_CAUSE = "Polars cannot run in a process that was forked after it had been used"
_ADVICE = 'Start the workers with multiprocessing.get_context("spawn")'


def _has_workers() -> bool:
    """Whether Polars has started its threads. Where threads cannot be listed, whether it may have."""
    if "polars" not in sys.modules:
        return False
    if not os.path.isdir("/proc/self/task"):
        return True
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm", "rb") as name:
            if _WORKER.match(name.read()):
                return True
    return False


def _in_forked_worker() -> bool:
    module = sys.modules.get("multiprocessing")
    return bool(module and module.parent_process() and module.get_start_method(allow_none=True) in ("fork", None))


# If this module is first imported after the fork, what the parent did with Polars is not known.
_polars_hangs = "polars" in sys.modules and _in_forked_worker()
_hangs_in_child = False


def _before_fork() -> None:
    global _hangs_in_child
    _hangs_in_child = _polars_hangs or _has_workers()


def _in_child() -> None:
    global _polars_hangs
    _polars_hangs = _hangs_in_child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def check_polars() -> None:
    """Raise an error if Polars would hang."""
    if _polars_hangs:
        raise RuntimeError(f"{_CAUSE}. {_ADVICE}")


def uses_polars(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a reader run in a new interpreter where Polars would hang. It must have no effect but its result."""

    @wraps(function)
    def reader(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        return _call_elsewhere(reader, arguments, keywords) if _polars_hangs else function(*arguments, **keywords)

    return reader


def _call_elsewhere(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    import pickle
    import subprocess
    import tempfile

    import cloudpickle

    if any(type(value).__module__.startswith("polars.") for value in (*arguments, *keywords.values())):
        check_polars()  # Even pickling a Polars frame needs its threads.
    with tempfile.NamedTemporaryFile() as file:
        try:
            cloudpickle.dump((function, arguments, keywords), file)
            file.flush()
            code = "import sys; sys.path[:] = sys.argv[2:]; import beliefkit; beliefkit.forks._answer(sys.argv[1])"
            subprocess.run([sys.executable, "-c", code, file.name, *sys.path], check=True)
        except Exception as error:
            raise RuntimeError(f"{_CAUSE}, and a new one could not take over: {error}. {_ADVICE}") from error
        with open(file.name, "rb") as stream:
            result, failure, warned = pickle.load(stream)
    for message in warned:
        warnings.warn(message, stacklevel=3)
    if failure:
        raise failure
    return result


def _answer(path: str) -> None:
    """Replace the pickled call in a file by its result, its error and its warnings."""
    import pickle

    with open(path, "rb") as stream:
        function, arguments, keywords = pickle.load(stream)
    result = failure = None
    with warnings.catch_warnings(record=True) as warned:
        try:
            result = function(*arguments, **keywords)
        except Exception as error:
            failure = error
    with open(path, "wb") as stream:
        pickle.dump((result, failure, [warning.message for warning in warned]), stream)
