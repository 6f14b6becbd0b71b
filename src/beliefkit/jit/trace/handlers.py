"""Which exceptions a user's handler may catch in a trace: those that plain Python is certain to raise too."""

import dis
import os
import re
import sys
import traceback
from types import TracebackType

import numpy as np

from beliefkit.jit.trace.recording import Untraceable, is_certain

_TRACER = os.path.dirname(__file__)
_NUMBER = r"'?(Number|float|int|bool|NoneType|numpy\.\w+)'?"
# What the interpreter says of any single number, and of any sequence of the wrong length.
_OF_ANY_NUMBER = re.compile(
    rf"{_NUMBER} object (is not (subscriptable|iterable)|does not support item assignment)"
    rf"|object of type {_NUMBER} has no len\(\)|cannot unpack non-iterable {_NUMBER} object"
)
_NEW_ATTRIBUTE = re.compile(rf"({_NUMBER}|'Array') object has no attribute '(?P<name>\w+)'")
_UNPACKING = re.compile("(too many|not enough) values to unpack")
_PLAIN = (float, int, bool, str, list, tuple, dict, type(None))


def caught(is_read: bool) -> None:
    """The first statement of a handler. If the exception `is_read`, its text must be Python's too."""
    error = sys.exception()
    assert error is not None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    users = ["__user__" in frame.f_globals for frame in frames]
    direct = all(own or os.path.dirname(f.f_code.co_filename) == _TRACER for own, f in zip(users, frames, strict=True))
    if direct and users[-1] and _last_operation(error.__traceback__) == "RAISE_VARARGS":
        return
    if is_read or not direct or not (is_certain(error) or _is_interpreters(error, users[-1])):
        raise Untraceable("it catches an exception")


def _last_operation(trace: TracebackType | None) -> str:
    assert trace is not None
    if trace.tb_next is not None:
        return _last_operation(trace.tb_next)
    return dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]]


def _is_interpreters(error: BaseException, in_users_code: bool) -> bool:
    """Whether Python's own rules raised it, at a statement of the user's."""
    kind = type(error)
    if not in_users_code:
        return False
    if kind is TypeError:
        return bool(_OF_ANY_NUMBER.fullmatch(str(error)))
    if kind is ValueError:
        return bool(_UNPACKING.match(str(error)))
    if kind is AttributeError and _last_operation(error.__traceback__) == "STORE_ATTR":
        found = _NEW_ATTRIBUTE.match(str(error))
        return found is not None and not hasattr(np.ndarray, found["name"])
    if kind is AttributeError:
        owner = error.obj  # type: ignore[attr-defined]
        return error.name is not None and type(owner) in _PLAIN  # type: ignore[attr-defined]
    return kind in (KeyError, IndexError, ZeroDivisionError)
