"""Whether the devices' drivers are loaded, whole, and of one version."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from dpctl.judge.case import Case
from dpctl.judge.device_words import describe
from dpctl.judge.entry import ERROR, Fault, Skipped, code, need
from dpctl.judge.links import broken_link, driver_of, drivers, how_to_oust, unread, vendors_devices
from dpctl.model.drivers import Driver, Drivers
from dpctl.model.wording import MOST_ALIKE, listed, plural, some
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.drivers.vendor_devices import VendorDevices
from dpctl.subjects.runtime.sources import RUNTIME_PODS


@code(
    "driver-not-loaded",
    ERROR,
    means="The host has GPUs or accelerators for pods, and their vendor's driver has none of them. The finding says "
    "why: another driver has them, or the module is blacklisted, not built for this kernel, or perhaps unsigned.",
    remedy="Remove that cause, and load the module or reboot. If the GPU Operator installs the driver, see its pod.",
    rank=22,
    needs=[drivers],
    causes=["operator-stalled"],
    must_last=1,
    gets_time=True,
)
def driver_not_loaded(case: Case) -> Iterator[Fault]:
    for devices in vendors_devices(case):
        others = {each.pci.driver for each in devices.hosts} - {None, *devices.stack.rivals}
        if devices.bound or others:
            continue
        why, fix = _why_not_loaded(devices, driver_of(case, devices), case.capture[DRIVERS].required())
        if driver_of(case, devices).root not in (None, "/") and not devices.rival:
            fix = "A container installs this driver, so load none by hand. See that container's log."
        message = f"{devices.vendor.name}'s driver has none of the host's {devices.what}: {why}"
        fault = broken_link(devices, message, [describe(each) for each in devices.hosts[:MOST_ALIKE]], fix)
        # Without the driver, nothing ties the UUIDs that the kubelet still has to those devices.
        lost = (
            each.name for each in case.state.hardware.physicals.values() if set(each.resources) & set(devices.resources)
        )
        yield fault._replace(explains=[*devices.topics, *lost])


def _why_not_loaded(devices: VendorDevices, driver: Driver, host: Drivers) -> tuple[str, str]:
    """The cause, and the next step."""
    stack, module = devices.stack, " or ".join(devices.stack.modules)
    load = f"`modprobe {stack.modules[0]}`"
    if devices.rival:
        return f"{devices.rival} has taken them", how_to_oust(devices.rival)
    if any(driver.loaded.get(name) for name in stack.modules):
        return f"the module {module} is loaded, but has not taken them", stack.if_not_taken
    if driver.built_for and host.kernel and host.kernel not in driver.built_for:
        fix = "Install this kernel's headers and run `dkms autoinstall`, or boot the earlier kernel. A failed build"
        fix += " leaves a make.log below /var/lib/dkms."
        return f"the module {module} is built for {some(driver.built_for)}, and the kernel is {host.kernel}", fix
    if driver.built_for == ():
        return f"no kernel here has the module {module}", "Install the driver, with this kernel's headers."
    if driver.blacklisted_in:
        return f"the module {module} is blacklisted in {driver.blacklisted_in}", f"Remove that, and run {load}."
    if host.only_signed:
        why = f"the module {module} is not loaded, and the kernel takes only signed ones ({host.only_signed})"
        return why, f"Run {load}. If its key is rejected, enrol that, install signed modules, or turn Secure Boot off."
    return f"the module {module} is not loaded", f"Run {load}, and see `dmesg` if that fails."


@code(
    "driver-mismatch",
    ERROR,
    means="The driver's libraries are of another version than its loaded module, as after an unattended upgrade. "
    "Running jobs and the plugin carry on, and every new container fails.",
    remedy="Drain the node and reboot it, or reload the module.",
    rank=20,
    needs=[drivers],
    must_last=1,
    stops_pods=True,
)
def driver_mismatch(case: Case) -> Iterator[Fault]:
    for devices in vendors_devices(case):
        driver = driver_of(case, devices)
        by_name: dict[str, dict[str, str]] = defaultdict(dict)
        for path, version in driver.libraries.items():
            by_name[posixpath.basename(path)][path] = version
        # Where a library is in two folders, nothing tells which one a container gets.
        wrong = [next(iter(copies.items())) for copies in by_name.values() if driver.version not in copies.values()]
        if not (driver.version and wrong):
            continue
        versions = listed(sorted({version for _, version in wrong}))
        message = f"{devices.vendor.name}'s loaded module is {driver.version} and its libraries are {versions}"
        evidence = [f"{path} leads to {version}" for path, version in wrong]
        if devices.is_served:
            evidence.append("the plugin and running jobs still have the old libraries, so the node looks healthy")
        fix = "Drain the node and reboot it. Do not restart the plugin first. Then hold the driver's packages back from"
        fix += " unattended upgrades."
        if driver.root != "/":
            fix = f"A container installs the driver in {driver.root}. Remove any that the host has, drain the node and"
            fix += " reboot it."
        yield broken_link(devices, f"{message}, so new containers fail", evidence, fix)


def _absent_module(devices: VendorDevices, driver: Driver) -> str | None:
    module = devices.stack.compute_module
    return module if driver.loaded.get(devices.stack.modules[0]) and driver.loaded.get(module or "") is False else None


@need(RUNTIME_PODS, DRIVERS)
def _containers_without_a_module(case: Case) -> Iterator[Skipped]:
    if any(_absent_module(each, driver_of(case, each)) for each in vendors_devices(case)):
        yield from unread(case, RUNTIME_PODS)


@code(
    "driver-incomplete",
    ERROR,
    means="The driver is loaded, and lacks a part that programs need: its firmware, a device file, or a module such as "
    "nvidia_uvm. The vendor's monitor may work all the same.",
    remedy="Install or load the part that the finding names, and restart the pods that have the devices.",
    rank=21,
    needs=[drivers],
    uses=[_containers_without_a_module],
    causes=["driver-mismatch"],
    must_last=2,
    gets_time=True,
    stops_pods=True,
)
def driver_incomplete(case: Case) -> Iterator[Fault]:
    for devices in vendors_devices(case):
        evidence = [f"it has {plural(len(devices.bound), devices.hosts[0].noun)}"]
        for lack, fix in _lacks(case, devices, driver_of(case, devices)) if devices.bound else ():
            yield broken_link(devices, f"{devices.vendor.name}'s driver is loaded, but {lack}", evidence, fix)


def _lacks(case: Case, devices: VendorDevices, driver: Driver) -> Iterator[tuple[str, str]]:
    # A GPU that tells its UUID has started, and so has found its firmware somewhere.
    if driver.absent_firmware and not (devices.is_served or any(each.uuid for each in devices.bound)):
        fix = f"Install the firmware package of version {driver.version}, and reboot."
        yield f"its firmware is not in {driver.absent_firmware}, so no GPU can start", fix
    for path in driver.absent_files:
        yield f"the host has no {path}", "See `dmesg` for the part of the driver that failed to start."
    for path, (has, should) in driver.stale_files.items():
        fix = f"Remove {path}, which is then made again. Generate any CDI spec again, and restart the pods."
        yield f"{path} has the major number {has}, and the kernel now uses {should}", fix
    if driver.computing is not None and driver.computing < len(devices.bound):
        lack = f"programs can compute on only {driver.computing} of its {plural(len(devices.bound), 'GPU')}"
        yield lack, "See `dmesg` for why a GPU was not added."
    # It is loaded on demand, at the latest for the first container.
    if (module := _absent_module(devices, driver)) and (pods := _running_on(case, devices)):
        fix = f"Run `modprobe {module}`, generate any CDI spec again, and restart the pods."
        yield f"{module} is not, so nothing can compute in {some(pods)}", fix


def _running_on(case: Case, devices: VendorDevices) -> list[str]:
    holders = {(holder.pod_uid, holder.container) for each in devices.physicals for holder in each.holders}
    return [
        pod.label
        for pod in case.capture[RUNTIME_PODS].value or ()
        if any(each.is_running and (pod.uid, each.name) in holders for each in pod.containers)
    ]
