"""ROS messages, decoded by the definitions that were recorded with them."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

MOST_DEFINITION_BYTES = 1 << 18
_NAME = re.compile(r"[A-Za-z]\w*(/[A-Za-z]\w*)*", re.ASCII)
_IDL_HEADING = re.compile(r"(?m)^={80}\nIDL: .*\n")


class UnknownType(LookupError):
    """A recording has no definition for a type, and it is not one of ROS's own."""


@cache
def _standard_types() -> Any:
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.LATEST)


def decoder(kind: str, definition: str, language: str, ros1: bool) -> Callable[[bytes], Any]:
    """A function from a message's bytes to its content. `language` is "msg", "idl", or "none" if none was recorded."""
    from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
    from rosbags.typesys.msg import normalize_msgtype

    kind = normalize_msgtype(kind)
    if language not in ("msg", "idl"):
        if kind not in _standard_types().fielddefs:
            raise UnknownType(kind)
        return partial(_standard_types().deserialize_cdr, typename=kind)
    if len(definition) > MOST_DEFINITION_BYTES:
        raise ValueError(f"the definition of {kind} is over the limit of {MOST_DEFINITION_BYTES >> 10} KB")
    if language == "msg":
        types = get_types_from_msg(definition, kind)
    else:
        texts = filter(str.strip, _IDL_HEADING.split(definition))
        types = {name: parsed for text in texts for name, parsed in get_types_from_idl(text).items()}
    store = get_typestore(Stores.EMPTY)
    store.register({name: ([], _checked(name, fields)) for name, (_, fields) in types.items()})
    return partial(store.deserialize_ros1 if ros1 else store.deserialize_cdr, typename=kind)


def _checked(*parts: Any) -> Any:
    """The last of some parts of a parsed definition, which must hold nothing but plain names and sizes.

    rosbags writes Python source from a definition and runs it. So constants are left out, and no other text gets in.
    """
    for part in parts:
        if isinstance(part, list | tuple):
            _checked(0, *part)
        elif not isinstance(part, int) and not (isinstance(part, str) and _NAME.fullmatch(part)):
            raise ValueError(f"{str(part)[:40]!r} is not a name that a message definition may hold")
    return parts[-1]
