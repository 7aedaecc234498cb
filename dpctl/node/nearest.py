"""The resource that the user may have meant."""

from collections.abc import Sequence
from difflib import get_close_matches


def nearest_resource(wanted: str, names: Sequence[str]) -> str | None:
    """None if no name is near. `wanted` is a full name or the part after the slash.

    That part counts for most, since one vendor's names are all alike before it.
    """
    short = _after_slash(wanted)
    # With sharing turned on, NVIDIA's plugin can rename gpu to gpu.shared.
    longer = [name for name in names if short and _after_slash(name).startswith(short)]
    misspelt = [name for name in names if get_close_matches(short, [_after_slash(name)], cutoff=0.65)]
    if candidates := longer or misspelt:
        return get_close_matches(wanted, candidates, n=1, cutoff=0)[0]
    return next(iter(get_close_matches(wanted, names, n=1, cutoff=0.8)), None)


def _after_slash(name: str) -> str:
    return name.rpartition("/")[2].lower()
