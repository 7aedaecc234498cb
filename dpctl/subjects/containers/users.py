"""Which processes use each device, and whether they were granted it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.access import Use, User
from dpctl.model.devices import Device, Health, Holder, Resource
from dpctl.model.hardware import Backing, Hardware
from dpctl.model.plugin_pods import PluginPods
from dpctl.model.plugins import Plugin
from dpctl.model.processes import DeviceUse, OpenDevices
from dpctl.node.holders import PodIndex
from dpctl.node.host_index import HostIndex
from dpctl.subjects.containers.keys import DEVICE_USE, PLUGIN_PODS
from dpctl.subjects.kubelet.sources import checkpoint_entries
from dpctl.vendors.known import DRIVER_FILES, is_sandbox, is_service


def join_use(
    capture: Capture, resources: Sequence[Resource], hardware: Hardware, plugins: Sequence[Plugin], pods: PodIndex
) -> Use:
    seen = capture[DEVICE_USE].value or DeviceUse()
    owners = {path: device.id for path, device in HostIndex(capture).by_file.items()}
    holders = {name: physical.holders for name, physical in hardware.physicals.items()}
    for path, (name, own) in _files_of_plain_ids(capture, resources, hardware).items():
        owners.setdefault(path, name)
        holders.setdefault(name, own)
    plugin_pids = {plugin.process.pid for plugin in plugins if plugin.process}
    serving = [each for each in (capture[PLUGIN_PODS].value or PluginPods()).containers if each.sockets]
    plugin_uids = {each.pod_uid for each in serving}
    plugin_pids |= {each.pid for each in seen.processes if each.pod_uid in plugin_uids}

    by_device, on_driver = defaultdict(list), []
    for process in seen.processes:
        files = defaultdict(list)
        for path in process.files:
            if path in owners:
                files[owners[path]].append(path)
        for name, paths in files.items():
            by_device[name].append(_user(process, paths, holders[name], plugin_pids, pods))
        if not files and (paths := [path for path in process.files if path in DRIVER_FILES]):
            on_driver.append(_user(process, paths, (), plugin_pids, pods))
    return Use(
        {name: tuple(sorted(users, key=_uninvited_first)) for name, users in by_device.items()},
        tuple(on_driver),
        seen.hidden,
    )


def with_open_devices(hardware: Hardware, use: Use) -> tuple[Hardware, tuple[Device, ...]]:
    """The open devices that no ID stands for and that `list` would not show, and the hardware with them in it."""
    shown = {device.id for device in hardware.missing_devices()}
    unlisted = (hardware.physicals.get(name) for name in use.users if name not in shown)
    hosts = [each.host for each in unlisted if each and each.host and not each.entries and not each.host.is_ordinary]
    backings = {each.id: Backing(each.id, each.id, each, device_nodes=each.device_nodes) for each in hosts}
    widened = replace(hardware, backings={**hardware.backings, None: {**hardware.backings.get(None, {}), **backings}})
    return widened, tuple(Device(None, each.id, Health.UNKNOWN, each.numa, ()) for each in hosts)


def _uninvited_first(user: User) -> tuple[bool, bool, int]:
    return user.is_service, user.granted, user.pid


def _files_of_plain_ids(
    capture: Capture, resources: Sequence[Resource], hardware: Hardware
) -> dict[str, tuple[str, tuple[Holder, ...]]]:
    """By host path, the ID and the holders, where an ID names no hardware and a file seems to be its own.

    Such a file ends in a number, unlike /dev/kvm, and is in the saved response for that one ID and no other.
    """
    plain = {
        (device.resource, device.id): device
        for resource in resources
        for device in resource.devices
        if device.holders and hardware.backing(device) is None
    }
    given: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for entry in checkpoint_entries(capture):
        keys = {(entry.resource, each) for each in entry.device_ids}
        if not (keys <= plain.keys() and entry.response):
            continue
        for node in entry.response.devices:
            if node.host_path[-1:].isdecimal():
                given[node.host_path] |= keys
    alone = {path: plain[next(iter(keys))] for path, keys in given.items() if len(keys) == 1}
    return {path: (hardware.name_of(device), device.holders or ()) for path, device in alone.items()}


def _user(
    process: OpenDevices, files: list[str], holders: Sequence[Holder], plugin_pids: set[int], pods: PodIndex
) -> User:
    uid, holder, is_gone = process.pod_uid, None, False
    if uid:
        holder = pods.holder(uid, process.container or "")
        is_gone = process.pod_is_removed or pods.identify(uid).active is False
    # A hypervisor can run outside its pod's cgroup. A VFIO device admits one opener, so it is that pod's.
    is_holders_machine = is_sandbox(process.process) and files[0].startswith("/dev/vfio/") and not uid
    granted = any(each.pod_uid == uid for each in holders) if uid else bool(holders) and is_holders_machine
    is_known = process.pid in plugin_pids or is_service(process.process)
    return User(process.pid, process.process, holder, tuple(files), granted and not is_gone, is_known, is_gone)
