"""DRA drivers: their sockets, their slices, and hardware that a plugin offers too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dpctl.judge import needs
from dpctl.judge.case import KUBELET, Case, about_process, shared
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.model.api import ApiKind
from dpctl.model.devices import Device
from dpctl.model.kubelet import Version
from dpctl.model.plugins import Plugin, PluginState
from dpctl.model.published import drivers_without_a_part
from dpctl.model.wording import listed, some
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kubelet.sources import claim_entries, kubelet_status
from dpctl.subjects.plugins.checks.topics import BROKEN_LINKS
from dpctl.subjects.plugins.sources import SOCKETS
from dpctl.vendors.device_ids import units_of

# A starting kubelet deletes the node's slices, and the usual driver library restores them 30 s later.
_AFTER_THE_KUBELET, _AFTER_THE_DRIVER = 35, 5
_NO_NEW_PODS = "new pods with its claims stay ContainerCreating, and deleted ones Terminating"


@need(SOCKETS)
def _drivers_connections(case: Case) -> Iterator[Skipped]:
    version = case.state.kubelet.version
    if any(each.driver and each.answers and each.registered is None for each in case.state.plugins):
        if version and version.before(1, 34):
            yield Skipped("before 1.34, the kubelet connects to a DRA driver only at its first claim", expected=True)
        else:
            yield Skipped("nothing shows whether the kubelet is connected to a DRA driver")


@code(
    "driver-down",
    ERROR,
    means="A DRA driver has claims, slices or sockets on this node, and is not running. New pods with its claims "
    "stay ContainerCreating, and deleted ones Terminating.",
    remedy="See why its pod ended, and restart it. Do not delete stuck pods by force.",
    rank=72,
    uses=[needs.sockets, needs.claims],
    causes=BROKEN_LINKS,
    must_last=1,
    gets_time=True,
    lacks_a_plugin=True,
    quotes_the_plugin=True,
)
def driver_down(case: Case) -> Iterator[Fault]:
    for name, sockets in _drivers(case).items():
        is_there = any(each.answers or each.state is PluginState.UNRESPONSIVE for each in sockets)
        if is_there or (case.capture[SOCKETS].error and not sockets):
            continue
        evidence = [each.error.cause for each in sockets if each.error] or [f"it has no socket in {_registry(case)}"]
        fix = "Find its pod in `kubectl get pods -A -o wide`, read its log, and restart it. Running pods carry on."
        yield _about(case, name, f"the DRA driver {name} is down", [*evidence, _NO_NEW_PODS], fix)


@code(
    "driver-unresponsive",
    ERROR,
    means="A DRA driver accepts connections and does not answer. Pods are still scheduled onto its devices, and "
    "stay ContainerCreating.",
    remedy="Restart the driver's pod.",
    rank=52,
    uses=[needs.sockets],
    quotes_the_plugin=True,
)
def driver_unresponsive(case: Case) -> Iterator[Fault]:
    for name, sockets in _drivers(case).items():
        for plugin in (each for each in sockets if each.state is PluginState.UNRESPONSIVE):
            message, fix = f"the DRA driver {name} accepts connections and does not answer", "Restart it."
            if plugin.process and plugin.process.stopped:
                message += ": its process is stopped"
                fix = f"Resume it with `kill -CONT {plugin.process.pid}`, or restart it."
            evidence = [*about_process(plugin), f"the scheduler goes on using its slices, so {_NO_NEW_PODS}"]
            yield _about(case, name, message, evidence, fix)


@code(
    "driver-unregistered",
    ERROR,
    means="A DRA driver is running, but the kubelet is not connected to it or does not speak its version of the API.",
    remedy="Restart the driver's pod, or install a version that suits the kubelet. On 1.34.0 and 1.34.1, restart the"
    " kubelet.",
    rank=102,
    uses=[needs.sockets, _drivers_connections],
    causes=["kubelet-down"],
    must_last=2,
    quotes_the_plugin=True,
)
def driver_unregistered(case: Case) -> Iterator[Fault]:
    version = case.state.kubelet.version
    for name, sockets in _drivers(case).items():
        live = [each for each in sockets if each.answers and each.info]
        offered = {label for each in live if each.info for label in each.info.versions}
        usable = {"v1beta1.DRAPlugin"} if version and version.before(1, 34) else {"v1beta1.DRAPlugin", "v1.DRAPlugin"}
        if live and not (version and version.before(1, 32)) and offered.isdisjoint(usable):
            evidence = [
                f"it offers {some(sorted(offered)) or 'nothing'}, and the kubelet calls {listed(sorted(usable))}"
            ]
            fix = "Install a version of the driver that suits this kubelet."
        elif live and all(each.registered is False for each in live):
            evidence = [f"the kubelet holds no connection to {each.endpoint}" for each in live]
            fix = "Restart the driver, so that it registers again; if that fails, the kubelet's log says why."
            if version in (Version(1, 34, 0), Version(1, 34, 1)):
                fix = "Restart the kubelet, and upgrade it: before 1.34.2 it hangs on a driver after 30 idle minutes."
        else:
            continue
        message = f"the DRA driver {name} is serving, but the kubelet does not use it"
        yield _about(case, name, message, [*evidence, _NO_NEW_PODS], fix)._replace(about=[KUBELET])


@code(
    "slice-missing",
    WARNING,
    means="A DRA driver is running, but has told the API server of no device on this node, so the scheduler sends "
    "no claim here. A slice without devices is only info on a host that has none. Only `--api` or `--node` shows this.",
    remedy="Restart the driver's pod, and read its log.",
    rank=112,
    needs=[needs.slices],
    uses=[needs.sockets],
    causes=["driver-unregistered", "driver-unresponsive"],
    quotes_the_plugin=True,
)
def slice_missing(case: Case) -> Iterator[Fault | Skipped]:
    capture = case.capture
    specs = [each.get("spec", {}) for each in api_objects(capture).of(ApiKind.SLICES) or ()]
    published = {spec.get("driver") for spec in specs if spec.get("devices")}
    for name, sockets in _drivers(case).items():
        live = [each for each in sockets if each.answers]
        if name in published or not live:
            continue
        if any(spec.get("driver") == name for spec in specs):
            yield _empty_slice(case, name)
        elif capture.taken - (kubelet_status(capture).started or 0) < _AFTER_THE_KUBELET:
            yield Skipped(f"{name} has no slice, which is normal for 30 s after the kubelet's start", expected=True)
        elif capture.taken - max(each.created or 0 for each in live) < _AFTER_THE_DRIVER:
            yield Skipped(f"{name} has no slice, and has only just started", expected=True)
        else:
            message = f"the DRA driver {name} runs, but the API server has no slice of it for this node"
            evidence = ['the scheduler gives this node no claim, and says only "cannot allocate all claims"']
            yield Fault(name, message, evidence, "Restart the driver, and see its log: it may have found no device.")


@code(
    "device-served-twice",
    WARNING,
    means="A device plugin and a DRA driver offer the same device, and neither knows what the other gives out. It "
    "is an error once both have given it to a pod.",
    remedy="Cordon the node, and remove the plugin or the driver from it.",
    rank=121,
    uses=[needs.claims, needs.host_devices, needs.slices],
    must_last=1,
)
def device_served_twice(case: Case) -> Iterator[Fault]:
    hardware = case.state.hardware
    if not _drivers(case):
        return
    # By physical name, or by an ID that names no hardware.
    by_plugins: dict[str, list[Device]] = defaultdict(list)
    for resource in case.kubelets_resources():
        units = units_of([device.id for device in resource.devices], resource.name)
        for device in (each for each in resource.devices if each.available or each.holders):
            backing = hardware.backing(device)
            if not (backing and backing.is_part):
                by_plugins[backing.physical if backing else units[device.id]].append(device)
    for resource in case.state.resources:
        if resource.dra is None:
            continue
        for device in resource.devices:
            backing = hardware.backing(device)
            names = [backing.physical] if backing else resource.dra.about(device.id).host_names
            if others := [other for name in names for other in by_plugins.get(name, ())]:
                yield _served_twice(case, device, others)


def _empty_slice(case: Case, driver: str) -> Fault:
    """A driver that runs on every node rightly finds nothing on some."""
    physicals = case.state.hardware.physicals.values()
    unoffered = [each.label for each in physicals if each.host and not (each.entries or each.host.is_ordinary)]
    evidence = [f"nothing offers {some(unoffered)}"] if unoffered else []
    fix = "Restart the driver, and see its log: it may have looked before the kernel's driver was ready."
    message = f"the DRA driver {driver} runs, but its slice for this node has no device"
    return Fault(driver, message, evidence, fix, None if unoffered else INFO)


def _served_twice(case: Case, device: Device, others: Sequence[Device]) -> Fault:
    hardware = case.state.hardware
    physical, name = hardware.physical(device), hardware.name_of(others[0])
    label = physical.label if physical else others[0].id
    message = f"{label} is offered both as {others[0].resource} and by the DRA driver {device.resource}"
    by_claim = sorted({holder.pod_label for holder in device.holders or ()})
    by_plugin = sorted({holder.pod_label for other in others for holder in other.holders or ()})
    if by_claim and by_plugin:
        message += f"; {listed([*by_plugin, *by_claim])} are both on it"
    evidence = [
        f"the plugin calls it {others[0].id}, and the driver {device.id}",
        "neither knows what the other gives out",
    ]
    fix = "Cordon the node, and remove the plugin or the driver from it once its pods have ended."
    severity, names = ERROR if by_claim and by_plugin else None, [name, hardware.name_of(device)]
    return Fault(name, message, evidence, fix, severity, devices=names, pods=[*by_plugin, *by_claim])


@shared
def _drivers(case: Case) -> dict[str, list[Plugin]]:
    """By name, its sockets. A driver that only claims or slices tell of has none."""
    names = [each.label for each in case.state.resources if each.dra]
    for entry in claim_entries(case.capture):
        names += [*entry.silent_drivers, *(device.driver for device in entry.claim.devices if device.driver)]
    sockets = {name: [plugin for plugin in case.state.plugins if plugin.driver == name] for name in names}
    needless = drivers_without_a_part(api_objects(case.capture))
    return {name: own for name, own in sockets.items() if own or name not in needless}


def _about(case: Case, name: str, message: str, evidence: Sequence[str], fix: str) -> Fault:
    resource = case.state.resource(name)
    devices = resource.devices if resource else ()
    pods = {holder.pod_label for device in devices for holder in device.holders or ()}
    held = [f"these hold its devices: {some(sorted(pods))}"] if pods else []
    return Fault(name, message, [*evidence, *held], fix)


def _registry(case: Case) -> str:
    return case.capture.paths.registry or "plugins_registry"
