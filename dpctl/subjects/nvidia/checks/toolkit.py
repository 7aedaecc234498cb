"""Whether the settings of NVIDIA's container toolkit suit the driver and the plugin."""

from collections.abc import Iterator

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.entry import ERROR, WARNING, Fault, Skipped, code, need
from dpctl.judge.links import broken_link, driver_of, drivers, unread
from dpctl.model.allocation import ContainerResponse
from dpctl.subjects.drivers.answers import latest_answer, needs_vendors_runtime
from dpctl.subjects.nvidia.checks.gpus import nvidia_gpus
from dpctl.subjects.nvidia.sources import NVIDIA_HOST
from dpctl.subjects.nvidia.toolkit import toolkit_of, toolkits_in_use
from dpctl.subjects.nvidia.values import Toolkit
from dpctl.subjects.runtime.sources import RUNTIME, RUNTIME_PODS

_AS_MOUNTS = "/var/run/nvidia-container-devices"


@need(NVIDIA_HOST, RUNTIME, RUNTIME_PODS)
def _toolkits(case: Case) -> Iterator[Skipped]:
    if nvidia_gpus(case):
        yield from unread(case, RUNTIME, NVIDIA_HOST)


@code(
    "toolkit-misconfigured",
    ERROR,
    means="A setting of NVIDIA's container toolkit keeps GPUs from new containers: it looks for the driver "
    "in the wrong place, or ignores the way in which the plugin names a pod's GPUs.",
    remedy="Change the setting that the finding names. The toolkit reads it for each container, so nothing needs a "
    "restart. If the GPU Operator installs the toolkit, change it in the ClusterPolicy.",
    rank=24,
    needs=[drivers, _toolkits],
    uses=[needs.checkpoint],
    must_last=1,
    gets_time=True,
    stops_pods=True,
)
def toolkit_misconfigured(case: Case) -> Iterator[Fault]:
    if (gpus := nvidia_gpus(case)) is None:
        return
    root, answer = driver_of(case, gpus).root, latest_answer(case.capture, case.state, gpus)
    is_needed = answer is None or needs_vendors_runtime(answer.response, gpus)
    found = [(each, *flaw) for each in toolkits_in_use(case.capture).values() for flaw in _flaws(each, root)]
    if answer and is_needed and (toolkit := toolkit_of(case.capture, answer.pod_uid)):
        found += [(toolkit, *flaw) for flaw in _clashes(toolkit, answer.response)]
    for toolkit, why, fix in dict.fromkeys(found):
        if "/toolkit/.config/" in toolkit.path:
            fix += " The GPU Operator writes that file, so set it in the ClusterPolicy, under toolkit.env."
        fault = broken_link(gpus, f"NVIDIA's toolkit {why}", [f"its settings are in {toolkit.path}"], fix)
        pods = [pod for each in gpus.physicals for pod in each.pods]
        fault = fault._replace(subject=toolkit.path, about=[gpus.vendor.name], explains=[*gpus.topics, *pods])
        # With CDI, only the plugin and its like go through the toolkit.
        yield fault if is_needed else fault._replace(severity=WARNING, stops=())


def _flaws(toolkit: Toolkit, driver_root: str | None) -> Iterator[tuple[str, str]]:
    """Each with its next step."""
    if toolkit.flaw:
        yield f"starts no container, as {toolkit.flaw}", "Correct the file."
    # A spec has its own paths.
    elif driver_root and toolkit.has_driver_in_root is False and toolkit.mode != "cdi":
        why = f"looks for the driver in {toolkit.root}, and it is in {driver_root}"
        yield why, f'Set root = "{driver_root}" under [nvidia-container-cli].'


def _clashes(toolkit: Toolkit, response: ContainerResponse) -> Iterator[tuple[str, str]]:
    if toolkit.flaw:
        return
    by_mounts = any(each.container_path.startswith(_AS_MOUNTS) for each in response.mounts)
    if by_mounts and not toolkit.takes_mounts:
        fix = "Set accept-nvidia-visible-devices-as-volume-mounts = true, or the plugin's deviceListStrategy to envvar."
        yield "does not take GPUs that are named by mounts, and the plugin names them so", fix
    elif not by_mounts and not toolkit.takes_variable:
        fix = "Set the plugin's deviceListStrategy to volume-mounts or cdi-cri, or set"
        fix += " accept-nvidia-visible-devices-envvar-when-unprivileged = true."
        yield "ignores the variable of an unprivileged container, and the plugin names GPUs only by that", fix
    # Since 1.18, the mode auto does without the program that has this setting.
    elif toolkit.skips_cgroups and toolkit.mode == "legacy" and not response.devices:
        fix = "Set no-cgroups = false, or have the plugin pass device specs."
        yield "has no-cgroups on, so containers get device files that they may not open", fix
