"""The host's files as the checks see them: live, remembered on the way to a snapshot, or from one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol, TypeVar

from dpctl.errors import DpctlError, NotFound, Unreadable

_T = TypeVar("_T")


class Kind(StrEnum):
    MISSING = "missing"
    UNSEEN = "unseen"  # not mounted here, or not permitted; it may well exist on the host
    DEVICE = "device"  # or a directory with devices below it, which runtimes take too
    DIRECTORY = "directory"
    FILE = "file"


class Files(Protocol):
    def names_in(self, folder: str) -> list[str]: ...
    def read(self, path: str) -> bytes: ...
    def text(self, path: str) -> str | None: ...
    def link_name(self, path: str) -> str | None: ...
    def kind(self, path: str) -> Kind: ...


@dataclass
class FileTree:
    """Answers each question as it was first answered. What was never asked of `host` is unknown."""

    host: Files | None = None
    folders: dict[str, list[str] | DpctlError] = field(default_factory=dict)
    contents: dict[str, bytes | DpctlError] = field(default_factory=dict)
    texts: dict[str, str | None] = field(default_factory=dict)
    links: dict[str, str | None] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=dict)

    def names_in(self, folder: str) -> list[str]:
        return self._answer(self.folders, folder, self.host.names_in if self.host else None)

    def read(self, path: str) -> bytes:
        return self._answer(self.contents, path, self.host.read if self.host else None)

    def text(self, path: str) -> str | None:
        if self.host and path not in self.texts:
            self.texts[path] = self.host.text(path)
        return self.texts.get(path)

    def link_name(self, path: str) -> str | None:
        if self.host and path not in self.links:
            self.links[path] = self.host.link_name(path)
        return self.links.get(path)

    def kind(self, path: str) -> Kind:
        if self.host and path not in self.kinds:
            self.kinds[path] = self.host.kind(path)
        return self.kinds.get(path, Kind.UNSEEN)

    def _answer(self, known: dict[str, _T | DpctlError], path: str, ask: Callable[[str], _T] | None) -> _T:
        if ask and path not in known:
            try:
                known[path] = ask(path)
            except DpctlError as error:
                known[path] = error
        answer = known.get(path, Unreadable(f"{path} is not in the snapshot", "Take a new one."))
        if isinstance(answer, DpctlError):
            raise answer
        return answer


def names_or_none(files: Files, folder: str) -> list[str] | None:
    """Empty for a folder that does not exist, and None for one that cannot be seen."""
    try:
        return files.names_in(folder)
    except DpctlError as error:
        return [] if isinstance(error, NotFound) else None
