"""From a file's bytes to the state files in it."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from dpctl.checkpoint.claims import DraState, parse_dra_state
from dpctl.checkpoint.cpus import CpuState, parse_cpu_state
from dpctl.checkpoint.devices import DeviceCheckpoint, parse_device_checkpoint
from dpctl.checkpoint.documents import find_documents
from dpctl.checkpoint.fields import Field, ShapeError
from dpctl.checkpoint.memory import MemoryState, parse_memory_state
from dpctl.errors import Damaged
from dpctl.model.frozen import frozen

Contents: TypeAlias = DeviceCheckpoint | CpuState | MemoryState | DraState
_C = TypeVar("_C", DeviceCheckpoint, CpuState, MemoryState, DraState)

# By type. The first lies in the plugin directory, the others in the kubelet's root.
FILE_NAMES = {
    "device": "kubelet_internal_checkpoint",
    "cpu": "cpu_manager_state",
    "memory": "memory_manager_state",
    "dra": "dra_manager_state",
}
TITLES = {
    "device": "device checkpoint",
    "cpu": "CPU state file",
    "memory": "memory state file",
    "dra": "DRA state file",
}
_PARSERS: dict[str, Callable[[Field], Contents]] = {
    "device": parse_device_checkpoint,
    "cpu": parse_cpu_state,
    "memory": parse_memory_state,
    "dra": parse_dra_state,
}


@frozen
class StateFile:
    path: str
    # Where it starts, since a terminal capture can hold several.
    line: int
    contents: Contents
    # Whether the bytes are this JSON and nothing else, which is all that the kubelet can read.
    plain: bool = True
    unknown_keys: tuple[str, ...] = ()


def read_state_files(data: bytes, path: str = "-") -> tuple[StateFile, ...]:
    """Every state file in `data`, recognised by content. It may be a paste with other text around them."""
    name, files = "standard input" if path == "-" else path, []
    for document in find_documents(data, name):
        try:
            contents = _PARSERS[document.type](document.root)
        except ShapeError as error:
            cause = f"{name} is not a valid {TITLES[document.type]}: {error}"
            raise Damaged(cause, "Correct that value, or copy the file again.", file_type=document.type) from None
        files.append(StateFile(path, document.line, contents, document.plain, document.root.unread_keys()))
    return tuple(files)


def read_contents(kind: type[_C], data: bytes, path: str) -> _C:
    """For a file whose place says what it should be."""
    contents = read_state_files(data, path)[0].contents
    if not isinstance(contents, kind):
        raise misplaced(path, contents.type, kind.type)
    return contents


def misplaced(path: str, found: str, expected: str) -> Damaged:
    return Damaged(f"{path} holds a {TITLES[found]}, not a {TITLES[expected]}", "Restore it.", file_type=expected)


def pod_uids(contents: Contents) -> set[str]:
    if isinstance(contents, DraState):
        return {uid for entry in contents.entries for uid in entry.pod_uids}
    return {entry.pod_uid for entry in contents.entries} - {""}
