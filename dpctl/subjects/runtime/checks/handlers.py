"""Whether containers reach the vendor's runtime, where only that can give them their devices."""

import re
from collections import defaultdict
from collections.abc import Iterator

from dpctl.judge import needs
from dpctl.judge.case import Case, shared
from dpctl.judge.entry import ERROR, WARNING, Fault, Skipped, code, need
from dpctl.judge.links import driver_of, drivers, unread, vendors_devices
from dpctl.model.runtime import HandlerFiles, Runtime, RuntimePod
from dpctl.model.wording import listed, some
from dpctl.node.live_grants import LiveGrant, live_grants
from dpctl.subjects.containers.sources import PLUGIN_PODS, RUNNING_CONTAINERS
from dpctl.subjects.drivers.answers import latest_answer, needs_vendors_runtime
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.drivers.vendor_devices import VendorDevices
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.plugins.pods import pods_for_hardware
from dpctl.subjects.runtime.checks.concern import failures_that_count
from dpctl.subjects.runtime.sources import HANDLER_FILES, RUNTIME, RUNTIME_PODS
from dpctl.vendors.generic import NO_SUCH_HANDLER
from dpctl.vendors.nvidia_stack import NOT_UNDER_ITS_RUNTIME

HANDLER_SOURCES = (RUNTIME, RUNTIME_PODS, HANDLER_FILES, DRIVERS, HOST_DEVICES)
_RESTART = "Running containers outlast a restart of the runtime."


def _with_a_runtime(case: Case) -> list[VendorDevices]:
    return [each for each in vendors_devices(case) if each.stack.runtime]


@need(*HANDLER_SOURCES)
def _handlers(case: Case) -> Iterator[Skipped]:
    if _with_a_runtime(case):
        yield from unread(case, RUNTIME, RUNTIME_PODS, HANDLER_FILES)


@code(
    "runtime-handler-missing",
    ERROR,
    means="The container runtime lacks a handler that pods with devices need, such as nvidia, or that "
    "handler's program is gone. The finding says if a file defines it to no effect, and why.",
    remedy="Put the handler into the configuration that the runtime really reads, and restart the runtime.",
    rank=25,
    needs=[_handlers],
    uses=[drivers, needs.checkpoint],
    causes=["operator-stalled"],
    must_last=1,
    gets_time=True,
    stops_pods=True,
)
def runtime_handler_missing(case: Case) -> Iterator[Fault]:
    yield from missing_handlers(case)


@shared
def missing_handlers(case: Case) -> list[Fault]:
    runtime, files = case.capture[RUNTIME].value, case.capture[HANDLER_FILES].value or HandlerFiles()
    if runtime is None:
        return []
    asking, found = _pods_by_absent_handler(case, runtime), []
    for devices in _with_a_runtime(case):
        own = [name for name in (*asking, *files.lost) if re.search(devices.stack.runtime or "", name)]
        name = min(own, key=len, default=devices.stack.runtime or "")
        answer = latest_answer(case.capture, case.state, devices)
        is_needed = answer is not None and needs_vendors_runtime(answer.response, devices)
        has_none = _has_only_plain_handlers(case, runtime) and bool(driver_of(case, devices).libraries)
        if name in asking or (own and not devices.is_served) or (is_needed and has_none):
            pods = [pod for each in dict.fromkeys(own) for pod in asking.pop(each, ())]
            found.append(_about(_absent(runtime, files, name, pods), devices, stops=is_needed))
        for name in sorted(files.without_program):
            is_used = name == runtime.default_handler or any(pod.handler == name for pod in _pods(case))
            if _is_vendors(runtime, name, devices) and (is_used or not devices.is_served):
                found.append(
                    _about(_without_program(runtime, name), devices, stops=is_needed or name == runtime.default_handler)
                )
    # A vendor's pods run on nodes without its hardware too.
    others = {name: pods for name, pods in asking.items() if not set(pods) <= _pods_of_vendors(case)}
    return [*found, *(_absent(runtime, files, name, pods) for name, pods in others.items())]


def _pods(case: Case) -> list[RuntimePod]:
    return [pod for pod in case.capture[RUNTIME_PODS].value or () if pod.is_ready]


def _pods_of_vendors(case: Case) -> set[str]:
    failing = (each.pod for each in failures_that_count(case) if each.serves)
    return {*failing, *(pod.label for pod in _pods(case) if pod.serves)}


def _pods_by_absent_handler(case: Case, runtime: Runtime) -> dict[str, list[str]]:
    """Those that get no sandbox for it, and plugins that began under it and could not start again."""
    found = defaultdict(list)
    for failure in failures_that_count(case):
        match = re.search(NO_SUCH_HANDLER.pattern, failure.words or "")
        if match and runtime.handler(match[1] or match[2]) is None:
            found[match[1] or match[2]].append(failure.pod)
    for pod in _pods(case):
        if pod.serves and pod.handler and runtime.handlers and pod.handler not in runtime.handlers:
            found[pod.handler].append(pod.label)
    return found


def _has_only_plain_handlers(case: Case, runtime: Runtime) -> bool:
    return bool(runtime.handlers) and all(_is_plain(case, runtime, name) for name in runtime.handlers or ())


def _is_plain(case: Case, runtime: Runtime, name: str) -> bool:
    """Whether that handler is known to leave a vendor's variable alone. Under CRI-O, a hook can act on it."""
    handler, files = runtime.handler(name), case.capture[HANDLER_FILES].value
    return handler is not None and handler.is_plain and files is not None and files.hooks == ()


def _is_vendors(runtime: Runtime, name: str, devices: VendorDevices) -> bool:
    handler = runtime.handler(name)
    return handler is not None and re.search(devices.stack.runtime or "", f"{name} {handler.program}") is not None


def _absent(runtime: Runtime, files: HandlerFiles, name: str, pods: list[str]) -> Fault:
    message = f"{runtime.label} has no handler {name}, which "
    message += f"{some(pods)} {'asks' if len(set(pods)) == 1 else 'ask'} for" if pods else "pods with devices need"
    evidence = [files.lost[name]] if name in files.lost else []
    if runtime.handlers:
        evidence.append(f"the configuration in force has only {listed(sorted(runtime.handlers))}")
    return Fault(
        name, message, evidence, _how_to_add(runtime, name, is_in_a_file=name in files.lost), explains=pods, pods=pods
    )


def _how_to_add(runtime: Runtime, name: str, *, is_in_a_file: bool = False) -> str:
    if "/k3s/" in runtime.socket:
        return (
            "k3s and RKE2 write containerd's file anew at each start, and add the handler only if its "
            "program is then on"
            f" their PATH. Install the toolkit and restart their service, or add it to config.toml.tmpl. {_RESTART}"
        )
    if is_in_a_file:
        return f"Mend that, and restart {runtime.name}. {_RESTART}"
    return f"Install the vendor's toolkit, have it add the handler {name}, and restart {runtime.name}. {_RESTART}"


def _without_program(runtime: Runtime, name: str) -> Fault:
    program = (runtime.handlers or {})[name].program
    message = f"the handler {name} of {runtime.label} runs {program}, which does not exist"
    evidence = ["it is the default, so no container can start"] if name == runtime.default_handler else []
    return Fault(
        name, message, evidence, "Install the vendor's toolkit again, or correct that path and restart the runtime."
    )


def _about(fault: Fault, devices: VendorDevices, *, stops: bool) -> Fault:
    topics = devices.topics if stops or not devices.is_served else [devices.vendor.name]
    return fault._replace(
        about=[devices.vendor.name],
        explains=[*(fault.explains or ()), *topics],
        pods=(),
        devices=devices.names,
        stops=devices.resources if stops else (),
    )


@code(
    "runtime-not-selected",
    WARNING,
    means="A pod needs the vendor's runtime for its devices and their libraries, and runs under plain runc: "
    "that runtime is not the default, and the pod has no RuntimeClass for it. It is an error for the plugin's own pod.",
    remedy="Give the pod the vendor's runtimeClassName, make that runtime the default, or have the plugin use CDI.",
    rank=106,
    needs=[_handlers],
    uses=[drivers, needs.checkpoint],
    consults=[PLUGIN_PODS, RUNNING_CONTAINERS],
    causes=["operator-stalled", "driver-not-loaded", "runtime-handler-missing"],
    must_last=1,
)
def runtime_not_selected(case: Case) -> Iterator[Fault]:
    if (runtime := case.capture[RUNTIME].value) is None:
        return
    plain = {pod.uid: pod for pod in _pods(case) if _is_plain(case, runtime, pod.handler)}
    for devices in _with_a_runtime(case):
        for plugin in pods_for_hardware(case.state, devices.hosts[0]) if not devices.is_served else ():
            lines = [line for line in plugin.container.lines if re.search(NOT_UNDER_ITS_RUNTIME.pattern, line)]
            if lines and (pod := plain.get(plugin.container.pod_uid)):
                fault = _not_selected(runtime, devices, pod, "the plugin's pod", "finds no device")
                evidence = [f"it logged: {lines[-1]}", *fault.evidence]
                yield fault._replace(
                    evidence=evidence,
                    severity=ERROR,
                    explains=[pod.label, *devices.topics],
                    pods=(),
                    devices=devices.names,
                )
        for grant in live_grants(case.capture) if driver_of(case, devices).libraries else ():
            pod = plain.get(grant.pod_uid)
            if pod and needs_vendors_runtime(grant.response, devices) and _goes_without(case, runtime, pod, grant):
                yield _not_selected(runtime, devices, pod, "pod", "lacks the driver's libraries")


def _goes_without(case: Case, runtime: Runtime, pod: RuntimePod, grant: LiveGrant) -> bool:
    container = pod.container(grant.container)
    # An older one began under other settings.
    if container is None or (container.created or 0) < (runtime.started or 0):
        return False
    if container.failure and re.search(NOT_UNDER_ITS_RUNTIME.pattern, container.failure.start_error or ""):
        return True
    seen = (each.running for each in case.state.containers or () if each.running)
    running = next((each for each in seen if (each.pod_uid, each.name) == (pod.uid, grant.container)), None)
    if running and running.has_libraries is not None:
        return not running.has_libraries
    # With the device files, it may have brought libraries of its own.
    return not grant.response.devices and not (running and running.is_privileged)


def _not_selected(runtime: Runtime, devices: VendorDevices, pod: RuntimePod, who: str, outcome: str) -> Fault:
    vendor, handler = devices.vendor.name, pod.handler or runtime.default_handler
    message = f"{who} {pod.label} {outcome}, as it runs under {handler} and not under {vendor}'s runtime"
    evidence = [] if pod.handler else [f"it names no RuntimeClass, and the default of {runtime.label} is {handler}"]
    if own := sorted(name for name in runtime.handlers or () if _is_vendors(runtime, name, devices)):
        fix = (
            f"Give it the runtimeClassName of the handler {own[0]}, or make that handler the default. Then "
            "make it again."
        )
    else:
        evidence.append(f"{runtime.name} has no handler for {vendor}'s runtime")
        fix = _how_to_add(runtime, devices.stack.runtime or "")
    return Fault(pod.label, message, evidence, fix, about=[vendor], pods=[pod.label])
