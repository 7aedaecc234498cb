"""Kubernetes quantities, such as 500m, 1e3 and 1.5Gi."""

import re
from fractions import Fraction

_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:([KMGTPE])i|[eE]([-+]?[0-9]{1,2})|([numkMGTPE]))?"
)
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


def parse_quantity(text: str) -> Fraction:
    """Raises ValueError."""
    if not (match := _QUANTITY.fullmatch(text.strip())):
        raise ValueError(f"{text[:40]!r} is not a quantity such as 2, 500m or 1.5Gi")
    number, binary, exponent, decimal = match.groups()
    if binary:
        return Fraction(number) * (1 << 10 * ("KMGTPE".index(binary) + 1))
    return Fraction(number) * Fraction(10) ** (int(exponent) if exponent else _DECIMAL.get(decimal, 0))


def format_bytes(size: int) -> str:
    """As a manifest could spell it: in the largest exact unit, or else rounded down to Mi."""
    for shift, unit in ((40, "Ti"), (30, "Gi")):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift}{unit}"
    return f"{size >> 20}Mi" if size >> 20 else str(size)
