"""From a file's bytes to the state files in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from dpctl.checkpoint.devices import FILE_NAME, DeviceCheckpoint, parse_device_checkpoint
from dpctl.checkpoint.documents import Document, find_documents
from dpctl.checkpoint.fields import Field, ShapeError
from dpctl.checkpoint.pinning import CpuState, MemoryState, parse_cpu_state, parse_memory_state
from dpctl.errors import Unreadable

_T = TypeVar("_T")

_TITLES = {
    "device": "device checkpoint",
    "cpu": "CPU state file",
    "memory": "memory state file",
    "dra": "DRA state file",
}


@dataclass(frozen=True)
class StateFile:
    path: str
    # Where it starts, since a terminal capture can hold several.
    line: int
    contents: DeviceCheckpoint


def read_device_checkpoints(data: bytes, path: str = "the data") -> tuple[StateFile, ...]:
    """Every device checkpoint in `data`, which may be a paste with other text around them."""
    documents = _of_type("device", data, path, f"Give the file called {FILE_NAME}.")
    return tuple(StateFile(path, d.line, _parse(parse_device_checkpoint, d, path)) for d in documents)


def read_cpu_state(data: bytes, path: str) -> CpuState:
    return _parse(parse_cpu_state, _of_type("cpu", data, path)[0], path)


def read_memory_state(data: bytes, path: str) -> MemoryState:
    return _parse(parse_memory_state, _of_type("memory", data, path)[0], path)


def _of_type(kind: str, data: bytes, path: str, next_step: str = "") -> list[Document]:
    documents = find_documents(data, path)
    if wanted := [document for document in documents if document.type == kind]:
        return wanted
    raise Unreadable(f"{path} is a {_TITLES[documents[0].type]}, not a {_TITLES[kind]}", next_step)


def _parse(parser: Callable[[Field], _T], document: Document, path: str) -> _T:
    try:
        return parser(document.root)
    except ShapeError as error:
        raise Unreadable(
            f"{path} is not a valid {_TITLES[document.type]}: {error}", "Correct that value, or copy the file again."
        ) from None
