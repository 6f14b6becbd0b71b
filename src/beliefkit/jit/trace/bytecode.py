"""What a function's bytecode shows that no stand-in could notice while it runs."""

import dis
import functools
import itertools
import types
from typing import NamedTuple


class Habits(NamedTuple):
    """
    Attributes:
        changed: The outer variables that it sets.
        catches: Whether it may catch an exception.
        needs_source: Whether it has an `except` or an `is True`, which would both mistake a stand-in.
        converts: Whether it may call `dtype.type`, which takes only plain numbers until the source is rewritten.
    """

    changed: frozenset[str]
    catches: bool
    needs_source: bool
    converts: bool


@functools.lru_cache(maxsize=512)
def habits(code: types.CodeType) -> Habits:
    changed, catches, needs_source, converts = set(), False, False, {"dtype", "type"} <= set(code.co_names)
    typed = False
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars):
            changed.add(step.argval)
        elif isinstance(step.argval, types.CodeType):
            inner = habits(step.argval)
            changed |= inner.changed - set(code.co_cellvars)
            catches, needs_source = catches or inner.catches, needs_source or inner.needs_source
            typed = converts = converts or inner.converts
        catches |= step.opname == "PUSH_EXC_INFO"
        typed |= step.argval == "type" and step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        handles = step.opname == "CHECK_EXC_MATCH" or (step.opname, following.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        needs_source |= handles or (type(step.argval) is bool and following.opname == "IS_OP")
    return Habits(frozenset(changed), catches, needs_source, converts and typed)
