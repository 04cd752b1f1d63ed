"""Numbers that remember their unit, so that `Job(time=job.time * 2)` stays in seconds.

Each equals the plain number. Sums, multiples and parts keep the unit. A ratio loses it, and so does
a division by the size of a larger unit, as in `job.time // 60`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any


def _plain(number: Any) -> Any:
    if not isinstance(number, Quantity):
        return number
    return float(number) if isinstance(number, float) else int(number)  # type: ignore[call-overload]


def _keeping(operation: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: "Quantity", *others: Any) -> Any:
        operands = [_plain(each) for each in (self, *others)]
        result = operation(*(operands[::-1] if reflected else operands))
        return self.of(result) if isinstance(result, int | float) else result

    return method


def _scaling(operation: Callable[..., Any], reflected: bool = False) -> Any:
    keep = _keeping(operation, reflected)

    def method(self: "Quantity", other: Any) -> Any:
        divides = operation is not operator.mul and isinstance(other, int | float)
        loses_unit = isinstance(other, Quantity) or (divides and other in self.conversions)
        return _plain(keep(self, other)) if loses_unit else keep(self, other)

    return method


class Quantity:
    conversions: tuple[int, ...]
    """Dividing by one of these converts to a larger unit, so the result is a plain number."""

    @staticmethod
    def of(number: float) -> Any:
        raise NotImplementedError

    __add__ = __radd__ = _keeping(operator.add)
    __sub__, __rsub__ = _keeping(operator.sub), _keeping(operator.sub, reflected=True)
    __mul__, __rmul__ = _scaling(operator.mul), _scaling(operator.mul, reflected=True)
    __truediv__, __floordiv__ = _scaling(operator.truediv), _scaling(operator.floordiv)
    __round__, __ceil__, __floor__ = _keeping(round), _keeping(math.ceil), _keeping(math.floor)


class InSeconds(Quantity):
    conversions = (60, 60 * 60, 24 * 60 * 60)

    @staticmethod
    def of(number: float) -> Any:
        return _WholeSeconds(number) if isinstance(number, int) else _Seconds(number)


class InBytes(Quantity):
    conversions = tuple(base**power for base in (1000, 1024) for power in range(1, 6))

    @staticmethod
    def of(number: float) -> Any:
        return _WholeBytes(number) if isinstance(number, int) else _Bytes(number)


class _WholeSeconds(InSeconds, int):
    pass


class _Seconds(InSeconds, float):
    pass


class _WholeBytes(InBytes, int):
    pass


class _Bytes(InBytes, float):
    pass
