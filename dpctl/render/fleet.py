"""Many nodes in few lines."""

from collections.abc import Mapping, Sequence

from dpctl.model.wording import some
from dpctl.render.text import NAME, Line, paragraph, span

_MOST_NAMED = 8
# A longer list of names takes a line of its own.
_LONGEST_LEAD = 30


def several(nodes: Sequence[str]) -> str:
    """A few by their names, and many by their number."""
    return some(nodes) if len(nodes) <= _MOST_NAMED else f"{len(nodes)} nodes ({', '.join(nodes[:2])}, ...)"


def gist_lines(gists: Mapping[str, tuple[str, ...]], width: int | None) -> list[Line]:
    """Each thing that is said, once, with the nodes that say it. Others say only what they add to the most common."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for node, gist in gists.items():
        alike.setdefault(gist, []).append(node)
    usual, lines = max(alike, key=lambda gist: (len(alike[gist]), -len(gist)), default=()), []
    for gist in sorted(alike, key=lambda gist: (gist != usual, -len(alike[gist]))):
        more = [part for part in gist if part not in usual]
        text = f"the same, and {', '.join(more)}" if more and {*usual} < {*gist} else ", ".join(gist)
        lines += _about(alike[gist], text, width)
    return lines


def _about(nodes: Sequence[str], text: str, width: int | None) -> list[Line]:
    names = f"{several(nodes)}: "
    if width is None or len(names) <= _LONGEST_LEAD:
        return paragraph(text, width, lead=span(names, NAME))
    return paragraph(names.rstrip(), width, NAME) + paragraph(text, width, indent=2)
