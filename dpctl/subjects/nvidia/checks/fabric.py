"""What joins NVIDIA's GPUs to one another and to the network: NVSwitches, IMEX and GPUDirect."""

import re
from collections.abc import Iterator

from dpctl.errors import LeftOut
from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.judge.links import broken_link, driver_of, drivers, unread
from dpctl.model.allocation import ContainerResponse, cdi_names
from dpctl.model.coverage import Omission
from dpctl.model.wording import plural, some
from dpctl.node.live_grants import live_grants
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.nvidia.checks.gpus import nvidia_gpus, nvidia_host
from dpctl.subjects.nvidia.sources import NVIDIA_DAEMONS, NVIDIA_HOST
from dpctl.subjects.nvidia.values import FABRIC_MANAGER, IMEX
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.vendors.nvidia_stack import PEER_MEMORY_MODULES

# Their boards show the host no switch. The trays of GB200 and GB300 need no fabric manager.
_WITH_HIDDEN_SWITCHES = re.compile(r"\bB[123]00\b")
_WHOLE_BOARD = 8
_DOMAINS_DRIVER, _DOMAINS_DAEMON = "compute-domain.nvidia.com", "compute-domain-daemon"
_FIRST_WITH_DMA_BUF = (5, 12)


def _needs_a_fabric_manager(case: Case) -> str | None:
    """Why it does, if it does."""
    gpus, host = nvidia_gpus(case), nvidia_host(case)
    # MIG turns a GPU's links off.
    whole = [each for each in gpus.bound if not each.instances] if gpus else []
    if whole and host.switches:
        return f"the driver lists {host.switches} {'NVSwitch' if host.switches == 1 else 'NVSwitches'}"
    on_board = [each for each in whole if _WITH_HIDDEN_SWITCHES.search(each.pci.model or "")]
    # A guest's switches may be managed from outside.
    if len(on_board) >= _WHOLE_BOARD and host.fabric_log is not None:
        return f"the host has {len(on_board)} {on_board[0].pci.model}, and a log of an earlier run"
    return None


def _unseen_daemons(case: Case) -> Iterator[Skipped]:
    is_left_out = isinstance(case.capture[NVIDIA_DAEMONS].error, LeftOut)
    for gap in unread(case, NVIDIA_DAEMONS):
        yield gap._replace(omission=Omission.CONTAINERS if is_left_out else Omission.KUBELET_FILES)


@need(NVIDIA_HOST)
def _own_files(case: Case) -> Iterator[Skipped]:
    if nvidia_gpus(case):
        yield from unread(case, NVIDIA_HOST)


@need(NVIDIA_DAEMONS)
def _fabric(case: Case) -> Iterator[Skipped]:
    if _needs_a_fabric_manager(case):
        yield from _unseen_daemons(case)


@code(
    "fabric-manager-down",
    ERROR,
    means="The GPUs are joined by NVSwitches, and NVIDIA's fabric manager does not run. nvidia-smi works, "
    "and CUDA fails with error 802, system not yet initialized.",
    remedy="Install the fabric manager of the driver's very version, and start it.",
    rank=23,
    needs=[drivers, _own_files, _fabric],
    causes=["driver-mismatch"],
    must_last=2,
    gets_time=True,
    stops_pods=True,
)
def fabric_manager_down(case: Case) -> Iterator[Fault]:
    gpus, why = nvidia_gpus(case), _needs_a_fabric_manager(case)
    if not (gpus and why) or any(each.name == FABRIC_MANAGER for each in case.capture[NVIDIA_DAEMONS].value or ()):
        return
    driver, lines = driver_of(case, gpus), nvidia_host(case).fabric_log or ()
    evidence = [why, "no process is named nv-fabricmanager", *(f"it logged: {line}" for line in lines)]
    if driver.root not in (None, "/"):
        fix = (
            "The driver's container starts it. See that container's log, and restart its pod once the node is drained."
        )
    else:
        fix = (
            "On the node, `systemctl enable --now nvidia-fabricmanager` starts it. Its package must be of the driver's"
        )
        fix += f" version{f', {driver.version}' if driver.version else ''}."
    message = "NVIDIA's fabric manager does not run, so CUDA cannot start on any GPU (error 802)"
    # Containers start, and the plugin serves.
    yield broken_link(gpus, message, evidence, fix)._replace(explains=["gpu-operator"])


def _pods_with_channels(case: Case) -> list[str]:
    """Those that the plugin gave one. A domain's pods start only once its daemon runs."""

    def has_channel(response: ContainerResponse) -> bool:
        named = (*cdi_names(response), *(each.host_path for each in response.devices))
        return bool(dict(response.envs).get("NVIDIA_IMEX_CHANNELS")) or any("imex-channel" in each for each in named)

    return [each.pod for each in live_grants(case.capture) if has_channel(each.response)]


@need(NVIDIA_DAEMONS, RUNTIME_PODS)
def _imex(case: Case) -> Iterator[Skipped]:
    if nvidia_gpus(case) and (case.state.resource(_DOMAINS_DRIVER) or _pods_with_channels(case)):
        yield from _unseen_daemons(case)
        yield from unread(case, RUNTIME_PODS)


@code(
    "imex-broken",
    WARNING,
    means="NVLink between nodes cannot work: pods have an IMEX channel and no daemon runs, or the host runs one beside "
    "that of a ComputeDomain.",
    remedy="With NVIDIA's device plugin, start nvidia-imex on the host. With ComputeDomains, mask it there.",
    rank=146,
    needs=[needs.checkpoint, _imex],
    uses=[drivers],
    must_last=2,
    gets_time=True,
)
def imex_broken(case: Case) -> Iterator[Fault]:
    if not nvidia_gpus(case):
        return
    daemons = [each for each in case.capture[NVIDIA_DAEMONS].value or () if each.name == IMEX]
    domains = [
        pod.label for pod in case.capture[RUNTIME_PODS].value or () if pod.is_ready and pod.container(_DOMAINS_DAEMON)
    ]
    if domains and not all(each.is_in_a_pod for each in daemons):
        message = f"the host runs nvidia-imex, which keeps the ComputeDomain's own in {some(domains)} from working"
        yield Fault(
            IMEX,
            message,
            ["a node can have only one"],
            "On the node, `systemctl mask --now nvidia-imex` ends that.",
            pods=domains,
        )
    elif not daemons and (pods := _pods_with_channels(case)):
        message = f"no nvidia-imex runs, so the IMEX channel of {some(pods)} reaches no other node"
        yield Fault(
            IMEX,
            message,
            ["the plugin gave it"],
            "On the node, `systemctl enable --now nvidia-imex` starts it.",
            pods=pods,
        )


@code(
    "gpudirect-missing",
    INFO,
    means="Pods can have NVIDIA GPUs and RDMA adapters, and the kernel has neither nvidia_peermem nor "
    "dma-buf for them. Jobs across nodes copy through the host's memory, and run slowly.",
    remedy="Load nvidia_peermem, or use NVIDIA's open modules on Linux 5.12 or later.",
    rank=265,
    needs=[drivers, _own_files],
)
def gpudirect_missing(case: Case) -> Iterator[Fault]:
    gpus = nvidia_gpus(case)
    # EFA's driver has a way of its own.
    adapters = [
        each
        for each in case.state.hardware.physicals.values()
        if each.entries and each.host and each.host.is_rdma and not each.host.adapter
    ]
    if not (gpus and gpus.is_served and adapters):
        return
    loaded = driver_of(case, gpus).loaded
    if not loaded.get("nvidia") or any(loaded.get(name) is not False for name in PEER_MEMORY_MODULES):
        return
    kernel = case.capture[DRIVERS].required().kernel or ""
    release = tuple(map(int, re.findall("[0-9]{1,3}", kernel)[:2]))
    if nvidia_host(case).is_open_module is False:
        why = "dma-buf needs NVIDIA's open modules, and these are the closed ones"
    elif release and release < _FIRST_WITH_DMA_BUF and ".el" not in kernel:  # Red Hat has added it to its own
        why = f"dma-buf needs Linux 5.12, and this is {kernel}"
    else:
        return
    message = f"{plural(len(adapters), 'RDMA adapter')} cannot reach the GPUs' memory, which slows jobs across nodes"
    yield Fault(
        "gpudirect", message, ["nvidia_peermem is not loaded", why], "Load nvidia_peermem, or use the open modules."
    )
