"""What a container needs beside its device files: the driver's libraries, and memory to lock and to share."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from dpctl.deadlines import Watched
from dpctl.model.access import GrantedFile
from dpctl.model.processes import RunningContainer
from dpctl.reading.host import resolved_within
from dpctl.subjects.containers.read import proc
from dpctl.subjects.drivers.read import LIBRARY_FOLDERS

_CAP_IPC_LOCK = 14
_FOLDERS_IN_IMAGES = (*LIBRARY_FOLDERS, "usr/local/nvidia/lib64", "usr/local/lib")
# A folder of the host's that may bring them, as on GKE. Those of the device files and the daemons do not.
_DRIVERS_FOLDER = re.compile(
    r"(?!/dev/|/proc/|/sys/|.*(?:container-devices|persistenced|fabricmanager)).*(?:nvidia|opengl-driver).*"
)


def with_what_use_takes(
    container: RunningContainer, files: Sequence[GrantedFile], libraries: Collection[str]
) -> RunningContainer:
    """`libraries` are the names of those that the host has."""
    mounts = proc.read_text(container.pid, "mountinfo")
    sizes = re.findall(r"^(?:\S+ ){4}/dev/shm .*[ ,]size=([0-9]{1,15})k", mounts, re.MULTILINE)
    needs_libraries = libraries and any(each.host_path.startswith("/dev/nvidia") for each in files)
    return replace(
        container,
        has_libraries=_has_libraries(container.pid, mounts, libraries) if needs_libraries else None,
        lockable=_lockable(container.pid),
        shared_memory=int(sizes[-1]) << 10 if sizes else None,
    )


def _has_libraries(pid: int, mounts: str, names: Collection[str]) -> bool | None:
    if any(f"/{name.removesuffix('.1')}" in mounts for name in names):
        return True
    for path in (f"/{folder}/{name}" for folder in _FOLDERS_IN_IMAGES for name in names):
        try:
            with Watched(f"/proc/{pid}/root{path}"):
                # A hook that ran once leaves empty files in an image that is made from its container.
                if os.stat(resolved_within(f"/proc/{pid}/root", path)).st_size:
                    return True
        except PermissionError:
            return None
        except OSError:
            continue
    places = (row.split(" ")[4] for row in mounts.splitlines() if row.count(" ") > 4)
    return None if any(map(_DRIVERS_FOLDER.fullmatch, places)) else False


def _lockable(pid: int) -> int | None:
    """The hard limit, as a program can raise its soft one."""
    limit = re.search(r"^Max locked memory +\S+ +([0-9]{1,20}) ", proc.read_text(pid, "limits"), re.MULTILINE)
    effective = re.search(r"^CapEff:\s*([0-9a-f]+)$", proc.read_text(pid, "status"), re.MULTILINE)
    return int(limit[1]) if limit and effective and not int(effective[1], 16) >> _CAP_IPC_LOCK & 1 else None
