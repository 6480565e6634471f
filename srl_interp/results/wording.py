"""How figures are written in a result's sentences."""

from collections.abc import Iterable


def signed(value: float | None, digits: int = 1) -> str:
    return "n/a" if value is None or value != value else f"{round(value, digits) + 0.0:+.{digits}f}"


def bracket(interval: Iterable[float | None] | None, digits: int = 1) -> str:
    return "[n/a]" if interval is None else f"[{', '.join(signed(bound, digits) for bound in interval)}]"
