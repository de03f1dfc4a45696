"""The forms in which keywords may be given."""

from collections.abc import Mapping, Sequence

from skewline._native import OptionError

Carry = Mapping[str, str] | str | Sequence[str] | None


def count(name: str, value: int | None) -> int:
    """0 stands for None."""
    if value is not None and not 0 < value < 2**31:
        raise OptionError(f"{name} must be at least 1, and not huge, but is {value}")
    return value or 0


def listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])


def carries(carry: Carry) -> dict[str, str]:
    """From outputs to inputs: a mapping, or "OUTPUT=INPUT" as on the command line."""
    if isinstance(carry, Mapping):
        return dict(carry)
    pairs = [entry.split("=") for entry in listed(carry)]
    if any(len(pair) != 2 for pair in pairs):
        raise OptionError(f"carry takes OUTPUT=INPUT, not {carry!r}")
    return {output.strip(): target.strip() for output, target in pairs}
