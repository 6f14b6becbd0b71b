"""`datetime.timedelta` of a traced length."""

import datetime
from typing import Any

from beliefkit.jit.library import replaces


@replaces(datetime.timedelta)
def timedelta(
    days: Any = 0,
    seconds: Any = 0,
    microseconds: Any = 0,
    milliseconds: Any = 0,
    minutes: Any = 0,
    hours: Any = 0,
    weeks: Any = 0,
) -> Any:
    parts = days, seconds, microseconds, milliseconds, minutes, hours, weeks
    if not all(isinstance(part, (int, float)) for part in parts):
        raise TypeError("the parts of a timedelta are Python's numbers")
    whole, left = 0, 0.0
    for part, length in zip(
        parts, (86_400 * 10**6, 10**6, 1, 1000, 60 * 10**6, 3600 * 10**6, 604_800 * 10**6), strict=True
    ):
        fraction = (part - int(part)) * length
        whole, left = whole + int(part) * length + int(fraction), left + (fraction - int(fraction))
    odd = whole % 2  # A tie goes to the even count.
    return Timedelta(whole - odd + round(float(left + odd)))


class Timedelta:
    """It is only measured. Python counts in whole microseconds."""

    def __init__(self, count: int) -> None:
        self._count = count

    def total_seconds(self) -> float:
        return self._count / 1e6

    def __bool__(self) -> bool:
        return bool(self._count != 0)

    def __eq__(self, other: object) -> bool:
        raise TypeError("comparing a timedelta has no compiled form")
