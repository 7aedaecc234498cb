"""What kubectl's words on standard error come to."""

import re
from collections.abc import Sequence

_OPENINGS = ("error: ", "Error from server", "Unable to connect", "The connection to the server")
# That of an exec holds the whole command.
_QUERY = re.compile(r'(https?://[^\s"?]+)\?[^\s"]*')
_FORBIDDEN = re.compile(r'cannot (\w+) resource "([\w/.-]+)"(?: in API group "[^"]*")?(?: in the namespace "([^"]+)")?')


def cause_in(lines: Sequence[str]) -> str:
    """A hint or a link may follow the error. Before the line on a command's exit, all is that command's own."""
    errors = [line for line in lines if line.startswith((*_OPENINGS, "command terminated"))]
    return _QUERY.sub(r"\1", (errors or lines)[-1]).removeprefix("error: ")[:500]


def advice_on(cause: str) -> str | None:
    """For a refusal by the API server, with the very right that is lacking."""
    if match := _FORBIDDEN.search(cause):
        verb, resource, namespace = match.groups()
        return f"Ask for the right to {verb} {resource}{f' in the namespace {namespace}' if namespace else ''}."
    return "Log in to the cluster again." if "Unauthorized" in cause or "provide credentials" in cause else None
