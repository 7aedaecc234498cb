"""Makes the commands that a message quotes reach what this run has reached, and not the reader's own machine."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

# Those that read a node. The first kind can read a snapshot in its place.
_READS = r"list|plugins|topology|doctor|events|describe|fit|checkpoint (?:inspect|verify)"
_FOR_ANY_NODE = rf"{_READS}|allocate|watch|snapshot"
_ONLY_ON_THE_NODE = r"dpctl checkpoint repair|journalctl|dmesg|kill|ps|crictl"
_QUOTED = re.compile(r"(?P<here>[Oo]n the node, )?`(?P<command>[^`]+)`(?P<there> on (?:the|that) node)?")


@dataclass
class Aim:
    # Options, each as a flag and its value: those for kubectl, and those that say where this machine's files are.
    cluster: Sequence[tuple[str, str]] = ()
    places: Sequence[tuple[str, str]] = ()
    # Those that say which pods reach a node. A switch has an empty value.
    pods: Sequence[tuple[str, str]] = ()
    # The node that was read, if that is not this machine. A snapshot's is known only once it is open.
    node: str | None = None
    snapshot: str | None = None
    # By node, the files of a saved fleet.
    files: Mapping[str, str] = field(default_factory=dict)


AIM: ContextVar[Aim | None] = ContextVar("aim", default=None)


@contextlib.contextmanager
def aiming_at(node: str | None) -> Iterator[None]:
    """For the report of one node among several."""
    token = AIM.set(replace(AIM.get() or Aim(), node=node))
    try:
        yield
    finally:
        AIM.reset(token)


def aim_at_saved(node: str) -> None:
    if aim := AIM.get():
        aim.node = node


def aim_at_files(files: Mapping[str, str]) -> None:
    if aim := AIM.get():
        aim.files = files


def aimed(text: str, node: str | None = None) -> str:
    """`node` is the one of several that the text is about. A second pass changes nothing."""
    aim = AIM.get()
    if aim is None or "`" not in text:
        return text
    node = node or aim.node

    def reword(quoted: re.Match[str]) -> str:
        command = quoted["command"]
        if quoted["here"] or quoted["there"]:
            return quoted[0]
        if node and re.match(rf"(?:{_ONLY_ON_THE_NODE})\b", command):
            return f"{quoted[0]} on that node"
        # In a pipeline, it is the kubectl that reaches the cluster.
        return f"`{' | '.join(_aimed_command(each, aim, node) for each in command.split(' | '))}`"

    return _QUOTED.sub(reword, text)


def _aimed_command(command: str, aim: Aim, node: str | None) -> str:
    if re.match(r"kubectl (?!exec)\S", command):
        return _with(command, aim.cluster)
    if "--explain" in command or not re.match(rf"dpctl (?:{_FOR_ANY_NODE}|checkpoint repair)\b", command):
        return command
    remote = [*aim.cluster, *aim.pods]
    if re.search(r"--(?:node|all-nodes)\b", command):
        return _with(command, remote)
    if "--from" in command:
        return command
    if node is None:
        return _with(command, [*aim.places, *(aim.cluster if "--api" in command else ())])
    if (snapshot := aim.files.get(node, aim.snapshot)) and re.match(
        rf"dpctl (?:{_READS})\b(?!.*--(?:direct|socket|api))", command
    ):
        return _with(command, [("--from", snapshot)])
    return command if "--force" in command else _with(command, [("--node", node), *remote])


def _with(command: str, options: Sequence[tuple[str, str]]) -> str:
    words = command.split()
    added = (f"{flag} {shlex.quote(value)}" if value else flag for flag, value in options if flag not in words)
    return " ".join([command, *added])
