"""All that was read from a node, as one immutable value, before any reasoning."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import Any, Generic, TypeVar

from dpctl.checkpoint.files import FILE_NAMES
from dpctl.errors import Blocked, DpctlError, Exhausted, without_frames
from dpctl.model.cluster import NodeObject
from dpctl.model.frozen import frozen

_T = TypeVar("_T")


# Under this code, `Capture.unconfirmed` has the path of a file that was rewritten between all looks at it.
STATE_FILE_INVALID = "state-file-invalid"


@frozen
class Reading(Generic[_T]):
    """A value, or the reason for its absence. With neither, it was not asked for; with both, it was read in part."""

    value: _T | None = None
    error: DpctlError | None = None
    # What the value or the error was made from, such as a peer's reply or some files.
    raw: Any = field(default=None, compare=False, repr=False)

    @property
    def was_asked(self) -> bool:
        return self.value is not None or self.error is not None

    def required(self) -> _T:
        """The value, for a reader that cannot go on without it."""
        if self.value is None:
            raise self.error or LookupError("a reader needs a source that it does not come after")
        return self.value


def try_read(read: Callable[[], _T]) -> Reading[_T]:
    """The value or the failure. A shortage on dpctl's side says nothing of the source, so it is raised."""
    try:
        return Reading(read())
    except Exhausted:
        raise
    except DpctlError as error:
        return Reading(error=without_frames(error))


async def try_read_async(read: Awaitable[_T]) -> Reading[_T]:
    try:
        return Reading(await read)
    except Exhausted:
        raise
    except DpctlError as error:
        return Reading(error=without_frames(error))


@frozen
class KubeletPaths:
    """Where the kubelet and its files are. It holds until the kubelet restarts."""

    node_name: str
    plugin_dir: str
    root: Reading[str]
    pid: int | None = None
    # Whether the command line of the running kubelet could be read.
    flags_seen: bool = False

    @property
    def registration_socket(self) -> str:
        return f"{self.plugin_dir}/kubelet.sock"

    @property
    def pod_resources_socket(self) -> str | None:
        return self.in_root("pod-resources/kubelet.sock")

    @property
    def registry(self) -> str | None:
        return self.in_root("plugins_registry")

    @property
    def state_files(self) -> dict[str, str]:
        """By type, where the kubelet keeps each file."""
        paths = {kind: self.in_root(name) for kind, name in FILE_NAMES.items()}
        paths["device"] = f"{self.plugin_dir}/{FILE_NAMES['device']}"
        return {kind: path for kind, path in paths.items() if path}

    def in_root(self, name: str) -> str | None:
        return f"{self.root.value.rstrip('/')}/{name}" if self.root.value else None


@frozen
class SourceKey(Generic[_T]):
    """All that a Capture knows of a source: its name, and the type of its value."""

    name: str


_NOT_ASKED: Reading[Any] = Reading()


@frozen
class Capture:
    paths: KubeletPaths
    # By the source's name.
    readings: Mapping[str, Reading[Any]] = field(default_factory=dict)
    # The one socket that the user asked about.
    socket: str | None = None
    # Resource names to fall back on, by socket: the user's word, or what a watch inferred earlier.
    name_hints: Mapping[str, str] = field(default_factory=dict)
    node_object: NodeObject | None = None
    # When it was read, in seconds since 1970.
    taken: float = field(default=0.0, compare=False)
    # The codes and subjects of faults that show here, but that the node never held still long enough to confirm.
    unconfirmed: frozenset[tuple[str, str]] = frozenset()
    # False for a snapshot, of which a second look would show nothing new.
    live: bool = False
    redacted: bool = False
    # Whether it is a saved kernel log, and no node.
    is_a_log: bool = False
    # As in the settings of the dpctl that read it.
    left_out: frozenset[str] = frozenset()
    # In the hands of a check, the names of the sources that it has declared.
    declared: frozenset[str] | None = None

    def __getitem__(self, source: SourceKey[_T]) -> Reading[_T]:
        if self.declared is not None and source.name not in self.declared:
            # It would pass wherever that source was not read.
            raise LookupError(f"a check reads {source.name}, which it neither needs nor uses")
        return self.readings.get(source.name, _NOT_ASKED)

    def with_readings(self, readings: Mapping[Any, Reading[Any]]) -> "Capture":
        """`readings` go by their sources."""
        return replace(self, readings={**self.readings, **{source.name: each for source, each in readings.items()}})

    def only(self, sources: Iterable[SourceKey[Any]]) -> "Capture":
        """As if no other source had been asked for."""
        names = {source.name for source in sources}
        return replace(self, readings={name: each for name, each in self.readings.items() if name in names})

    def require_unblocked(self, sources: Iterable[SourceKey[Any]]) -> None:
        """For an answer that would change with those sources, which are there and could not be read."""
        for _, error in self.only(sources).blocked_reads():
            raise error

    def blocked_reads(self) -> Iterator[tuple[str, Blocked]]:
        """Each with the name of its source."""
        for name in sorted(self.readings):
            if isinstance(error := self.readings[name].error, Blocked):
                yield name, error
