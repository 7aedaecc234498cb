"""The host's files as a source sees them: the live host's, or a snapshot's, and recorded either way.

None, NotFound and PathKind.MISSING mean that a file is known to be absent. One that cannot be read, or that a snapshot
did not record, raises another error.
"""

import posixpath
import re
from collections.abc import Callable
from dataclasses import field
from typing import Protocol, TypeVar

from dpctl.errors import DpctlError, NotFound, TooOld
from dpctl.model.frozen import frozen
from dpctl.model.host import FileStatus, PathKind

_T = TypeVar("_T")


class Files(Protocol):
    def names_in(self, folder: str) -> list[str]: ...

    def read(self, path: str) -> bytes: ...

    def excerpt(self, path: str, keep: Callable[[bytes], bytes]) -> bytes: ...

    def text(self, path: str) -> str | None: ...

    def link_target(self, path: str) -> str | None: ...

    def kind(self, path: str) -> PathKind: ...

    def status(self, path: str) -> FileStatus | None:
        """None if it is absent or cannot be seen."""


def link_name(files: Files, path: str) -> str | None:
    """The last part of its target."""
    target = files.link_target(path)
    return None if target is None else posixpath.basename(target)


def names_if_any(files: Files, folder: str) -> list[str]:
    """Empty for a folder that does not exist."""
    try:
        return files.names_in(folder)
    except NotFound:
        return []


def names_if_readable(files: Files, folder: str) -> list[str] | None:
    """Empty for a folder that does not exist, and None for one that cannot be seen."""
    try:
        return names_if_any(files, folder)
    except DpctlError:
        return None


def text_if_readable(files: Files, path: str) -> str | None:
    """Only for a caller to whom None means "unknown", and never "absent"."""
    try:
        return files.text(path)
    except DpctlError:
        return None


@frozen
class FileRecord:
    """What the host's files answered to one source, by path."""

    folders: dict[str, list[str] | DpctlError] = field(default_factory=dict)
    contents: dict[str, bytes | DpctlError] = field(default_factory=dict)
    texts: dict[str, str | DpctlError | None] = field(default_factory=dict)
    links: dict[str, str | DpctlError | None] = field(default_factory=dict)
    kinds: dict[str, PathKind | DpctlError] = field(default_factory=dict)
    statuses: dict[str, FileStatus | DpctlError | None] = field(default_factory=dict)

    def errors(self) -> list[DpctlError]:
        kinds_of_answers = (self.folders, self.contents, self.texts, self.links, self.kinds, self.statuses)
        return [each for answers in kinds_of_answers for each in answers.values() if isinstance(each, DpctlError)]


class RecordingFiles:
    """Asks each question once, and keeps the answer in `record`."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self.record = FileRecord()

    def names_in(self, folder: str) -> list[str]:
        return _recorded(self.record.folders, folder, self._files.names_in)

    def read(self, path: str) -> bytes:
        return _recorded(self.record.contents, path, self._files.read)

    def excerpt(self, path: str, keep: Callable[[bytes], bytes]) -> bytes:
        """Only what `keep` leaves of the file is recorded, and so saved in a snapshot."""
        return _recorded(self.record.contents, path, lambda _: self._files.excerpt(path, keep))

    def text(self, path: str) -> str | None:
        return _recorded(self.record.texts, path, self._files.text)

    def link_target(self, path: str) -> str | None:
        return _recorded(self.record.links, path, self._files.link_target)

    def kind(self, path: str) -> PathKind:
        return _recorded(self.record.kinds, path, self._files.kind)

    def status(self, path: str) -> FileStatus | None:
        return _recorded(self.record.statuses, path, self._files.status)


class SavedFiles:
    """Answers from a snapshot."""

    def __init__(self, record: FileRecord) -> None:
        self._record = record

    def names_in(self, folder: str) -> list[str]:
        return _saved(self._record.folders, folder)

    def read(self, path: str) -> bytes:
        return _saved(self._record.contents, path)

    def excerpt(self, path: str, keep: Callable[[bytes], bytes]) -> bytes:
        return self.read(path)

    def text(self, path: str) -> str | None:
        return _saved(self._record.texts, path)

    def link_target(self, path: str) -> str | None:
        return _saved(self._record.links, path)

    def kind(self, path: str) -> PathKind:
        return _saved(self._record.kinds, path) if path in self._record.kinds else PathKind.UNSEEN

    def status(self, path: str) -> FileStatus | None:
        return _saved(self._record.statuses, path) if path in self._record.statuses else None


def _recorded(answers: dict[str, _T | DpctlError], path: str, ask: Callable[[str], _T]) -> _T:
    if path not in answers:
        try:
            answers[path] = ask(path)
        except DpctlError as error:
            answers[path] = error
    return _saved(answers, path)


def _saved(answers: dict[str, _T | DpctlError], path: str) -> _T:
    if path not in answers:
        raise TooOld(f"{path} is not in the snapshot", "Take a new one with this dpctl.")
    answer = answers[path]
    if isinstance(answer, DpctlError):
        raise answer
    return answer


def number_after(label: str, text: str | None) -> int | None:
    """In a file of sysfs that has a line for each count. With no label, the number that a line begins with."""
    found = re.search(rf"^{label}:? *([0-9]{{1,20}})\b", text or "", re.MULTILINE)
    return int(found[1]) if found else None
