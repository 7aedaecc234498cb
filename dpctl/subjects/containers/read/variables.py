"""The device variables that running containers really have."""

from collections.abc import Iterator

from dpctl.model.host import DEVICE_VARIABLE, ContainerVariable
from dpctl.model.processes import RunningContainer, RunningContainers
from dpctl.subjects.containers.read.proc import processes_unseen, read_bytes

_MOST_BYTES = 1 << 20


def read_container_variables(running: RunningContainers) -> tuple[ContainerVariable, ...]:
    return tuple(each for container in running.containers for each in _variables(container))


def _variables(container: RunningContainer) -> Iterator[ContainerVariable]:
    try:
        environment = read_bytes(container.pid, "environ", _MOST_BYTES).decode(errors="replace")
    except PermissionError:
        raise processes_unseen() from None
    except OSError:
        return  # it has ended
    for name, _, value in sorted(entry.partition("=") for entry in environment.split("\0")):
        if DEVICE_VARIABLE.fullmatch(name):
            yield ContainerVariable(container.pod_uid, container.name, name, value)
