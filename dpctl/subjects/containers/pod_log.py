"""The few lines of a container's log that say what went wrong."""

import json
import re
from collections.abc import Iterator

from dpctl.model.runtime import ContainerLog
from dpctl.model.wording import shortened
from dpctl.vendors.known import known_error

# Enough for a line about each GPU of a node.
MOST_LINES, MOST_CHARACTERS = 12, 240
# A time, a stream, and whether the line is full or goes on in the next.
_CRI_LINE = re.compile(r"\S+ std(?:out|err) ([FP])\S*(?: (.*))?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# klog's date, time, thread and source, after its letter for the level.
_KLOG_HEADER = re.compile(r"^([IWEF])[0-9]{4} [0-9:.]+ +[0-9]+ \S+\] ")
_LOGRUS_HEADER = re.compile(r'^time="[^"]*" (?=level=)')
_TROUBLE = re.compile(
    r"^[WEF] |(?i:\b(?:error|fail|fatal|panic|warn|cannot|could not|couldn't|unable|denied|unhealthy|skip|invalid"
    r"|incompatible|not found|no (?:valid )?(?:devices?|resources?|gpus?)\b|xid))"
)
# Settings that a plugin prints at its start, such as "failOnInitError": true, and what make adds to a compiler's error.
_NOISE = re.compile(r'\s*"\w+": |I Ignoring the following XIDs|make(?:\[[0-9]+\])?: \*\*\*')


def troubled_lines(data: bytes) -> list[str]:
    return _last_few([line for line in _lines(data) if _is_troubled(line)])


def last_lines(data: bytes) -> list[str]:
    return _last_few(list(_lines(data)))


def last_known_error(data: bytes) -> str | None:
    """The last line whose cause is known. A traceback can have pushed it far from the end."""
    found = (line for line in reversed(list(_lines(data))) if known_error(line))
    return next((shortened(line, 2 * MOST_CHARACTERS) for line in found), None)


def container_log(data: bytes, *, is_older: bool = False) -> ContainerLog | None:
    lines = last_lines(data)
    return ContainerLog(tuple(lines), is_older, last_known_error(data)) if lines else None


def _is_troubled(line: str) -> bool:
    """Far into a line, such a word is mostly the name of a field in some structure."""
    return bool(_TROUBLE.search(line, 0, MOST_CHARACTERS)) and not _NOISE.match(line)


def _last_few(lines: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(reversed(lines)))[:MOST_LINES]
    return [shortened(line, MOST_CHARACTERS) for line in distinct[::-1]]


def _lines(data: bytes) -> Iterator[str]:
    """In the runtimes' format or in Docker's. The first line of a file's end is cut, and so is in neither."""
    start = ""
    for row in data.decode(errors="replace").split("\n"):
        match = _CRI_LINE.fullmatch(row.rstrip("\r"))
        text = start + ((match[2] or "") if match else _from_docker(row))
        start = text if match and match[1] == "P" else ""
        if not start and (line := _without_header(text)):
            yield line


def _without_header(text: str) -> str:
    """And without the paragraphs that follow an error in one quoted message, which would crowd out its cause."""
    line, is_quoted = _LOGRUS_HEADER.subn("", _KLOG_HEADER.sub(r"\1 ", _COLOUR.sub("", text)))
    return (line.partition(r"\n\n")[0] if is_quoted else line).strip()


def _from_docker(row: str) -> str:
    try:
        return str(json.loads(row)["log"]) if row.startswith('{"log":') else ""
    except (ValueError, RecursionError):
        return ""
