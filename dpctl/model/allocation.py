"""What a plugin gives a container."""

from dpctl.model.findings import Finding
from dpctl.model.frozen import frozen
from dpctl.model.podspec import PodSpec


@frozen
class Mount:
    container_path: str
    host_path: str
    read_only: bool = False


@frozen
class DeviceNode:
    container_path: str
    host_path: str
    permissions: str = "rw"


@frozen
class ContainerResponse:
    """A plugin's answer to Allocate for one container. `envs` and `annotations` are sorted pairs."""

    envs: tuple[tuple[str, str], ...] = ()
    mounts: tuple[Mount, ...] = ()
    devices: tuple[DeviceNode, ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()
    cdi_devices: tuple[str, ...] = ()


@frozen
class Allocation:
    """The outcome of a trial. `error` is the plugin's refusal, if it refused a call."""

    resource: str | None
    socket: str | None
    device_ids: tuple[str, ...]
    # What settled the pick: request, only-choice, plugin-preference or arbitrary.
    chosen_by: str
    called: bool = False
    pre_start_called: bool = False
    response: ContainerResponse | None = None
    error: str | None = None
    findings: tuple[Finding, ...] = ()
    container: str | None = None


@frozen
class ContainerTrial:
    name: str
    allocations: tuple[Allocation, ...]
    # The plugins' responses as the kubelet merges them; None if none was called.
    response: ContainerResponse | None


@frozen
class PodTrial:
    """For a pod that the kubelet would reject, no plugin is called and there are no containers."""

    pod: PodSpec
    admissible: bool
    containers: tuple[ContainerTrial, ...]
    findings: tuple[Finding, ...]


_CDI_ANNOTATION = "cdi.k8s.io/"


def cdi_names(response: ContainerResponse) -> list[str]:
    annotated = (value.split(",") for key, value in response.annotations if key.startswith(_CDI_ANNOTATION))
    return [*response.cdi_devices, *(name for names in annotated for name in names)]
