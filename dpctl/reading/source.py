"""A source is one declaration of one thing that is read. A node reads any set of them, each after those it needs."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from dpctl.capture import Capture, KubeletPaths, Reading, SourceKey, try_read, try_read_async
from dpctl.deadlines import all_of, in_thread
from dpctl.errors import without_frames
from dpctl.files import FileRecord, Files, RecordingFiles, SavedFiles
from dpctl.model.frozen import frozen
from dpctl.reading.aliases import Aliases
from dpctl.reading.host import Host
from dpctl.settings import Settings

_T = TypeVar("_T")

# Takes the names of pods and the values of variables out of what a snapshot keeps. None leaves it all out.
Redactor: TypeAlias = Callable[[Any, Aliases], Any]
# In seconds.
USUAL_TIMEOUT = 5.0


def public(kept: _T, _: Aliases) -> _T:
    """The redactor for what holds no name of a pod, a namespace or a claim, and no value of a variable."""
    return kept


def private(kept: object, _: Aliases) -> None:
    """The redactor that leaves a source out."""


class Form(NamedTuple):
    """A source's place in a snapshot."""

    # The type of what is kept. The names of its fields are keys of the format: rename none, and give a new one a
    # default.
    kept: Any
    keep: Callable[[Reading[Any]], Any]
    # From what was kept, and the sources that this one comes after.
    replay: Callable[[Any, Capture], Reading[Any]]


def as_value(kind: Any) -> Form:
    """For a source that reads more than may be kept, or what no file holds."""
    return Form(kind, lambda reading: reading.value, lambda value, _: Reading(value))


def as_reply(decode: Callable[[bytes], Any]) -> Form:
    """For a peer's answer. Its bytes are kept, so that a later release can find more in them."""
    return Form(bytes, lambda reading: reading.raw, lambda reply, _: Reading(decode(reply), raw=reply))


@frozen
class Source(SourceKey[_T]):
    """Sources of one name are one source. So a command can put a variant, made with `replace`, in its place."""

    # May raise a DpctlError, which becomes the reading's.
    read: Callable[["Look"], Awaitable[Reading[_T]]]
    _: KW_ONLY
    form: Form
    redact: Redactor
    # These are read first. The reader sees them and those that they come after, and no other.
    after: Sequence["Source[Any]"] = ()
    # For each call and each read of a file, unless the user gives another.
    timeout: float = USUAL_TIMEOUT
    # Whether a second look keeps the first reading, since no restart and no pod changes it or it may not be repeated.
    steady: bool = False
    # In seconds, how long a command that goes on keeps a reading. For what asks a device's firmware, or costs much.
    rest: float = 0
    # Whether the user has named it. It is then read anew even for a snapshot, and its failure ends the command.
    is_named: Callable[[Settings], bool] = lambda _: False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


def from_files(
    name: str,
    read: Callable[[Files, Capture], _T],
    *,
    redact: Redactor,
    after: Sequence[Source[Any]] = (),
    steady: bool = False,
    rest: float = 0,
    prepare: Callable[[Host], None] | None = None,
) -> Source[_T]:
    """A function of the host's files. A snapshot keeps a FileRecord of them, and runs the function again on that.

    `prepare` runs first, and on a live host only.
    """

    def recorded(files: Files, capture: Capture) -> Reading[_T]:
        recording = RecordingFiles(files)
        return replace(try_read(lambda: read(recording, capture)), raw=recording.record)

    async def read_live(look: Look) -> Reading[_T]:
        def work() -> Reading[_T]:
            if prepare:
                prepare(look.host)
            return recorded(look.host, look.capture)

        return await look.in_thread(work)

    form = Form(FileRecord, lambda reading: reading.raw, lambda record, capture: recorded(SavedFiles(record), capture))
    return Source(name, read_live, form=form, redact=redact, after=after, steady=steady, rest=rest)


def from_host(
    name: str,
    read: Callable[[Host, Capture], _T],
    kind: Any,
    *,
    redact: Redactor,
    after: Sequence[Source[Any]] = (),
    steady: bool = False,
    rest: float = 0,
) -> Source[_T]:
    """A function of the live host, with each read in a `Watched` block. A snapshot keeps its value, of type `kind`."""

    async def read_live(look: Look) -> Reading[_T]:
        return Reading(await look.in_thread(lambda: read(look.host, look.capture)))

    return Source(name, read_live, form=as_value(kind), redact=redact, after=after, steady=steady, rest=rest)


def with_forerunners(sources: Iterable[Source[Any]]) -> set[Source[Any]]:
    """Those, and all that they come after."""
    found: set[Source[Any]] = set()
    pending = list(sources)
    while pending:
        if (source := pending.pop()) not in found:
            found.add(source)
            pending += source.after
    return found


class Node:
    """A live node. It holds until the kubelet restarts, and must then be found again."""

    def __init__(self, settings: Settings, host: Host, blank: Capture) -> None:
        self.settings, self.host, self.timeout = settings, host, settings.timeout or USUAL_TIMEOUT
        # A capture of no source at all.
        self.blank = blank
        # Open until `aclose`, so that a later call reaches the very plugin instance that was examined.
        self.connections = contextlib.AsyncExitStack()
        self._own: dict[object, Any] = {}

    @property
    def paths(self) -> KubeletPaths:
        return self.blank.paths

    def own(self, make: Callable[["Node"], _T]) -> _T:
        """This node's one instance of a class in which readers remember things from one read to the next."""
        if make not in self._own:
            self._own[make] = make(self)
        instance: _T = self._own[make]
        return instance

    async def aclose(self) -> None:
        await self.connections.aclose()

    async def try_in_thread(self, read: Callable[[], _T]) -> Reading[_T]:
        return await try_read_async(in_thread(read, self.timeout))

    async def read(self, sources: Iterable[Source[Any]], earlier: Capture | None = None) -> Capture:
        """Those sources side by side, and any that they come after unless `earlier` has it. It gives the rest too."""
        capture = self.blank if earlier is None else earlier
        if capture.live:
            capture = replace(capture, paths=self.paths, socket=self.blank.socket, taken=time.time())
        return await _Read(self, sources, capture, earlier or self.blank).run()

    async def read_one(self, source: Source[_T], look: "Look") -> Reading[_T]:
        if source.is_named(self.settings):
            return await source.read(look)
        resting = self.settings.resting if source.rest else None
        if resting and source.name in resting and time.monotonic() < resting[source.name][0]:
            kept: Reading[_T] = resting[source.name][1]
            return kept
        attempt = await try_read_async(source.read(look))
        reading = attempt.value or Reading(error=attempt.error)
        if reading.error:
            without_frames(reading.error)
        if resting is not None:  # without the record of the files, which only a snapshot needs
            resting[source.name] = time.monotonic() + source.rest, Reading(reading.value, reading.error)
        return reading


class _Read:
    """One read of several sources."""

    def __init__(self, node: Node, sources: Iterable[Source[Any]], capture: Capture, earlier: Capture) -> None:
        self.node, self.earlier, self._capture = node, earlier, capture
        stand_in = node.settings.simulate or (lambda source: source)
        self.sources: dict[str, Source[Any]] = {source.name: stand_in(source) for source in sources}
        pending = [each for source in self.sources.values() for each in source.after]
        while pending:
            if (source := pending.pop()).name not in self.sources and not earlier[source].was_asked:
                self.sources[source.name] = stand_in(source)
                pending += self.sources[source.name].after
        self.shared: dict[object, asyncio.Future[Any]] = {}
        self._readings: dict[Source[Any], Reading[Any]] = {}
        self._ended = {name: asyncio.Event() for name in self.sources}

    async def run(self) -> Capture:
        await all_of(*map(self._read, self.sources.values()))
        whole = self._capture.with_readings(self._readings)
        # An error that a reader keeps can reach this through its frames, and must not reach the read before.
        self.earlier = self._capture = self.node.blank
        return whole

    async def _read(self, source: Source[Any]) -> None:
        visible = with_forerunners(source.after)
        for each in (each for each in visible if each.name in self._ended):
            await self._ended[each.name].wait()
        readings = {each.name: self._readings.get(each) or self.earlier[each] for each in visible}
        look = Look(self, replace(self._capture, readings=readings), self.node.settings.timeout or source.timeout)
        self._readings[source] = await self.node.read_one(source, look)
        self._ended[source.name].set()


class Look:
    """What a reader is given."""

    def __init__(self, read: _Read, capture: Capture, timeout: float) -> None:
        self.node, self.host, self.settings, self.timeout = read.node, read.node.host, read.node.settings, timeout
        # The sources that this one comes after.
        self.capture = capture
        self._read = read

    @property
    def earlier(self) -> Capture:
        """The whole of the read before, which tells of peers that are hung and of files that need no parsing again."""
        return self._read.earlier

    async def in_thread(self, work: Callable[[], _T]) -> _T:
        return await in_thread(work, self.timeout)

    def also_reads(self, source: Source[Any]) -> bool:
        return source.name in self._read.sources

    def once(self, work: Callable[["Look"], Awaitable[_T]]) -> Awaitable[_T]:
        """For sources that must agree with one another: the first to ask does the work for all."""
        if work not in self._read.shared:
            self._read.shared[work] = asyncio.ensure_future(work(self))
        return self._read.shared[work]
