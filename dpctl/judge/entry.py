"""A doctor code: one catalogue entry, which decorates one pure check."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from dpctl.judge.case import Case, shared
from dpctl.model.coverage import Omission
from dpctl.model.findings import Severity
from dpctl.reading.source import Source

ERROR, WARNING, INFO = Severity.ERROR, Severity.WARNING, Severity.INFO


class Fault(NamedTuple):
    """What a check found. Its entry makes a Finding of it."""

    subject: str
    message: str
    evidence: Sequence[str]
    fix: str
    # In place of the entry's.
    severity: Severity | None = None
    # One fault can be the cause of another only if it `explains` something that the other is `about`, such as a
    # socket, a resource or a pod. Left out, each is just the subject.
    about: Sequence[str] | None = None
    explains: Sequence[str] | None = None
    # For `describe`: the names of the physical devices that it is about, and the labels of the pods.
    devices: Sequence[str] = ()
    pods: Sequence[str] = ()
    # For a fix that ends in "run:". They are shown unbroken, so that they can be pasted.
    commands: Sequence[str] = ()
    # For a code that marks devices: by the name of a physical device or of one unit of it, its trouble in a few
    # words. Left out, each of `devices` has the message.
    troubles: Mapping[str, str] | None = None
    # Tells it from a later fault of the same subject, and serves --ignore in the place of that.
    occurrence: str | None = None
    # For a code that stops pods: the resources and DRA drivers on whose devices no new pod can work.
    stops: Sequence[str] = ()


class Skipped(NamedTuple):
    """Why something could not be checked."""

    why: str
    # Whether that is by choice, or does not apply here, rather than denied or failed.
    expected: bool = False
    # Whether part of it was read, so that a check which needs it still runs.
    is_partial: bool = False
    # What the all-clear names, if it is expected. If the DaemonSet was made without that, it is expected anyway.
    omission: Omission | None = None
    # For a failure that no error of a source stands behind.
    next_step: str = ""


class SourceNeed(NamedTuple):
    """Sources that a check reads, and what says that they fall short."""

    sources: tuple[Source[Any], ...]
    gaps: Callable[[Case], Iterable[Skipped]]


# A check yields a Skipped only for a single subject that it cannot judge. Missing sources are its entry's business.
Check: TypeAlias = Callable[[Case], Iterable[Fault | Skipped]]


class Entry(NamedTuple):
    code: str
    severity: Severity
    means: str
    remedy: str
    rank: int
    needs: tuple[SourceNeed, ...]
    uses: tuple[SourceNeed, ...]
    consults: tuple[Source[Any], ...]
    marks_device: bool
    causes: tuple[str, ...]
    must_last: int
    quotes_the_plugin: bool
    loses_a_device: bool
    lacks_a_plugin: bool
    gets_time: bool
    stops_pods: bool
    check: Check

    @property
    def sources(self) -> set[Source[Any]]:
        return {source for need in (*self.needs, *self.uses) for source in need.sources}


def code(
    name: str,
    severity: Severity,
    *,
    means: str,
    remedy: str,
    rank: int,
    needs: Sequence[SourceNeed | Source[Any]] = (),
    uses: Sequence[SourceNeed | Source[Any]] = (),
    consults: Sequence[Source[Any]] = (),
    marks_device: bool = False,
    causes: Sequence[str] = (),
    must_last: int = 0,
    quotes_the_plugin: bool = False,
    loses_a_device: bool = False,
    lacks_a_plugin: bool = False,
    gets_time: bool = False,
    stops_pods: bool = False,
) -> Callable[[Check], Entry]:
    """A code is never renamed or reused.

    `means` and `remedy` are what the manual and `doctor --explain` say.
    `rank` orders equally grave findings, the lowest first.
    `needs` are sources without which the check is skipped. Without one that it `uses`, it runs on the rest, and is
    listed as skipped too. Those that it `consults` only add to what it says, and are read for `doctor` alone.
    `marks_device` makes a warning or an error the trouble of its devices, which every command shows.
    `causes` are the codes that a finding may follow from, the likeliest first.
    `must_last` is for a state that a healthy node passes through: the seconds that it must persist to be reported.
    `quotes_the_plugin` adds the plugin's pod and its log to the evidence, and `loses_a_device` the advice for a plugin
    that a lost device can break. `lacks_a_plugin` adds why none runs, if none does.
    `gets_time` is for a state that a node passes through as it boots or installs a driver. It is then a failed check.
    `stops_pods` is for a link that is broken for every new pod, which `fit` and `allocate` then show.
    """

    def entry(check: Check) -> Entry:
        return Entry(
            name,
            severity,
            means,
            remedy,
            rank,
            _as_needs(needs),
            _as_needs(uses),
            tuple(consults),
            marks_device,
            tuple(causes),
            must_last,
            quotes_the_plugin,
            loses_a_device,
            lacks_a_plugin,
            gets_time,
            stops_pods,
            check,
        )

    return entry


def _as_needs(given: Sequence[SourceNeed | Source[Any]]) -> tuple[SourceNeed, ...]:
    return tuple(_whole(each) if isinstance(each, Source) else each for each in given)


def _whole(source: Source[Any]) -> SourceNeed:
    def gaps(case: Case) -> Iterable[Skipped]:
        reading = case.capture[source]
        if reading.error:
            yield Skipped(reading.error.cause, is_partial=reading.value is not None)
        elif reading.value is None:
            yield Skipped(f"{source.name} was not read")

    return SourceNeed((source,), gaps)


def need(*sources: Source[Any]) -> Callable[[Callable[[Case], Iterable[Skipped]]], SourceNeed]:
    """For sources whose failure is not always a reason to skip: an absent file may be an answer, or not matter."""
    return lambda gaps: SourceNeed(sources, shared(lambda case: list(gaps(case))))
