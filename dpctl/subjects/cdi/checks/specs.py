"""Whether the CDI specs that pods get, or will get, would work. One spec is one finding, however many pods have it."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dpctl.judge import needs
from dpctl.judge.case import Case, shared
from dpctl.judge.entry import ERROR, Fault, Skipped, code, need
from dpctl.judge.links import driver_of, unread
from dpctl.model.allocation import cdi_names
from dpctl.model.findings import Severity
from dpctl.model.host import CdiDevice, CdiSpecs, SpecFile
from dpctl.model.wording import MOST_ALIKE, plural, some
from dpctl.node.live_grants import LiveGrant, live_grants
from dpctl.subjects.cdi.responses import GENERATE_AGAIN, cdi_names_in_env, check_cdi_device, device_variables
from dpctl.subjects.cdi.sources import CDI_SPECS
from dpctl.subjects.containers.grants import main_files
from dpctl.subjects.drivers.answers import latest_answer, needs_vendors_runtime
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.drivers.vendor_devices import VendorDevices
from dpctl.subjects.nvidia.checks.gpus import nvidia_gpus
from dpctl.subjects.nvidia.sources import NVIDIA_HOST
from dpctl.subjects.nvidia.toolkit import toolkit_of
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.runtime.sources import RUNTIME, RUNTIME_PODS
from dpctl.vendors.nvidia import UUID_PREFIXES


@need(CDI_SPECS, HOST_DEVICES, DRIVERS, NVIDIA_HOST, RUNTIME, RUNTIME_PODS)
def _specs(case: Case) -> Iterator[Skipped]:
    if nvidia_gpus(case) or _grants_by_name(case):
        yield from unread(case, CDI_SPECS)


@code(
    "cdi-spec-broken",
    ERROR,
    means="A CDI spec that pods have, or that new ones will get, is gone, is one that the runtime refuses, "
    "or is out of date: it names files, device numbers, libraries or GPUs that the host no longer has.",
    remedy="Generate the spec again. A plugin that writes its own does so when it restarts.",
    rank=26,
    needs=[_specs],
    uses=[needs.checkpoint],
    causes=["driver-not-loaded", "driver-mismatch", "driver-incomplete", "device-vanished"],
    must_last=1,
    gets_time=True,
    stops_pods=True,
)
def cdi_spec_broken(case: Case) -> Iterator[Fault]:
    specs, grants = case.capture[CDI_SPECS].value or CdiSpecs(), _grants_by_name(case)
    for spec in specs.files:
        # Another spec can override a device, or stand in for one of a spec that is ignored.
        own = [name for name in spec.names if name not in specs.devices or specs.devices[name].spec == spec.path]
        used = own if spec.is_for_new_pods else [name for name in own if name in grants]
        facts = {name: found for name in used if (found := list(_facts(case, specs, spec, name)))}
        lacking = _lacking(case, spec, specs) if spec.is_for_new_pods and own else []
        if facts or lacking:
            all_facts = [*(fact for found in facts.values() for fact in found), *lacking]
            is_whole = (
                bool(facts) and facts.keys() == set(used) and (spec.is_for_new_pods or _is_shared(specs, spec, facts))
            )
            affected = [grant for name in facts for grant in grants.get(name, ())]
            yield _fault(case, spec.path, spec.names[0].partition("=")[0], all_facts, affected, stops=is_whole)
    if not specs.unseen:
        yield from _without_a_spec(case, specs)


def _is_shared(specs: CdiSpecs, spec: SpecFile, facts: Mapping[str, Sequence[str]]) -> bool:
    """Whether what is wrong with the devices that pods have is wrong with the spec's others too."""
    paths = [
        set(specs.devices[name].needs) | set(specs.devices[name].numbers)
        for name in spec.names
        if name in specs.devices
    ]
    common = set.intersection(*paths) if paths else set()
    return spec.flaw is not None or any(
        f" {path}" in fact for found in facts.values() for fact in found for path in common
    )


@shared
def _grants_by_name(case: Case) -> dict[str, list[LiveGrant]]:
    """A claim has a spec of its own, and `allocation-broken` says all about that."""
    found = defaultdict(list)
    for grant in live_grants(case.capture):
        for name in (*cdi_names(grant.response), *cdi_names_in_env(grant.response)) if not grant.claim else ():
            found[name].append(grant)
    return dict(found)


def _facts(case: Case, specs: CdiSpecs, spec: SpecFile, name: str) -> Iterator[str]:
    """What is wrong with one device. Each completes a sentence about the spec."""
    if (device := specs.devices.get(name)) is None:
        yield (
            f"{spec.flaw}, so the runtime ignores it"
            if spec.flaw
            else "defines devices that another spec of its folder does too"
        )
        return
    faults = (each for each in check_cdi_device(device, specs.paths) if each.severity is Severity.ERROR)
    yield from (each.fact.removeprefix(f"{spec.path} ") for each in faults)
    if gpus := nvidia_gpus(case):
        yield from _outdated(case, gpus, name.partition("=")[2], device)


def _outdated(case: Case, gpus: VendorDevices, name: str, device: CdiDevice) -> Iterator[str]:
    version = driver_of(case, gpus).version
    for path in device.needs if version else ():
        library, _, ending = posixpath.basename(path).partition(".so.")
        if f"{library}.so.1" in gpus.stack.libraries and "." in ending and ending != version:
            yield f"mounts the libraries of {ending}, and the loaded module is {version}"
    physicals = case.state.hardware.physicals
    if (named := physicals.get(name)) and named.host and (own := main_files(named.host)):
        paths = {node.host_path for node in device.nodes}
        others = [each for each in physicals.values() if each.host and paths.intersection(main_files(each.host))]
        if others and own[0] not in paths:
            yield f"gives {named.label} the device file of {others[0].label}"


def _lacking(case: Case, spec: SpecFile, specs: CdiSpecs) -> list[str]:
    """Devices that the plugin offers by a UUID, where the specs go by UUIDs and have not that one."""
    gpus, kind = nvidia_gpus(case), spec.names[0].partition("=")[0]
    if gpus is None or spec.flaw or not any(name.partition("=")[2].startswith(UUID_PREFIXES) for name in spec.names):
        return []
    resources = (
        each for each in case.state.resources if each.label in gpus.resources and each.connected and not each.dra
    )
    backings = (
        case.state.hardware.backing(device) for each in resources for device in each.devices if device.available
    )
    units = {each.unit for each in backings if each and each.unit.startswith(UUID_PREFIXES)}
    absent = sorted(unit for unit in units if f"{kind}={unit}" not in specs.devices)
    return [f"lacks {plural(len(absent), 'device')} that the plugin offers, such as {absent[0]}"] if absent else []


def _without_a_spec(case: Case, specs: CdiSpecs) -> Iterator[Fault]:
    defined = {name.partition("=")[0] for spec in specs.files for name in spec.names}
    by_kind: dict[str, list[LiveGrant]] = defaultdict(list)
    for name, grants in _grants_by_name(case).items():
        if "=" in name:
            by_kind[name.partition("=")[0]] += grants
    if (gpus := nvidia_gpus(case)) and (answer := latest_answer(case.capture, case.state, gpus)):
        toolkit = toolkit_of(case.capture, answer.pod_uid)
        if toolkit and toolkit.mode == "cdi" and needs_vendors_runtime(answer.response, gpus):
            by_kind[toolkit.cdi_kind] += ()
    for kind in by_kind.keys() - defined:
        fault = _fault(case, kind, kind, ["is gone"], by_kind[kind], stops=True)
        message = f"no CDI spec in {' or '.join(specs.resolver.folders)} has devices of the kind {kind}"
        yield fault._replace(message=message, evidence=[*specs.broken[:MOST_ALIKE], *_holders(by_kind[kind])])


def _fault(
    case: Case, subject: str, kind: str, facts: Sequence[str], grants: Sequence[LiveGrant], *, stops: bool
) -> Fault:
    first, *more = dict.fromkeys(facts)
    resources, pods = {each.resource for each in grants}, list(dict.fromkeys(each.pod for each in grants))
    about, explains, fix = [*resources], [*pods], GENERATE_AGAIN
    about += [each.name for each in case.state.hardware.physicals.values() if each.absence]
    gpus = nvidia_gpus(case)
    if gpus and kind.partition("/")[0].endswith(gpus.vendor.domain or ""):
        about.append(gpus.vendor.name)
        # The operator's own pods get that kind, and jobs do not.
        if not kind.startswith("management."):
            resources.update(gpus.resources)
        explains += [*resources, *([] if gpus.is_served else gpus.topics)]
        if posixpath.basename(subject) == gpus.stack.plugins_spec or kind.startswith("k8s.device-plugin."):
            fix = "Restart the plugin, which writes that spec as it starts."
        elif not kind.startswith("management."):
            path = subject if subject.startswith("/") else "/var/run/cdi/nvidia.yaml"
            fix = f"On the node, `nvidia-ctk cdi generate --output={shlex.quote(path)}` makes it anew."
    if first.startswith("names the hook "):
        fix = f"Install that program there, or tell what writes the spec where it is. {fix}"
    if "knows none after" in first:
        fix = "Upgrade the runtime, or have the spec written in an older version."
    evidence = [*(f"it {fact}" for fact in more[:MOST_ALIKE]), *_holders(grants)]
    fault = Fault(subject, f"the CDI spec {subject} {first}", evidence, fix, about=about, explains=explains, pods=pods)
    return fault._replace(stops=sorted(resources) if stops else ())


def _holders(grants: Sequence[LiveGrant]) -> list[str]:
    return [f"these pods were given its devices: {some(each.pod for each in grants)}"] if grants else []


def _by_cdi_alone(case: Case) -> list[LiveGrant]:
    """A vendor's runtime can act on annotations and variables, and only the container runtime on this field."""
    grants = live_grants(case.capture)
    return [
        each
        for each in grants
        if each.response.cdi_devices
        and not (each.response.devices or each.response.annotations or device_variables(each.response))
    ]


@need(RUNTIME)
def _runtimes_settings(case: Case) -> Iterator[Skipped]:
    if _by_cdi_alone(case):
        yield from unread(case, RUNTIME)


@code(
    "cdi-disabled",
    ERROR,
    means="Pods get their devices by CDI alone, and the runtime ignores CDI. They start, and have no device.",
    remedy="Set enable_cdi = true in containerd 1.7, or upgrade an older one. Then make the pods again.",
    rank=27,
    needs=[_runtimes_settings],
    uses=[needs.checkpoint, needs.claims],
    must_last=1,
    stops_pods=True,
)
def cdi_disabled(case: Case) -> Iterator[Fault]:
    runtime = case.capture[RUNTIME].value
    if runtime and runtime.has_cdi is False and (grants := _by_cdi_alone(case)):
        pods, resources = [each.pod for each in grants], sorted({each.resource for each in grants})
        message = f"{runtime.label} ignores CDI, by which alone pods get the devices of {some(resources)}"
        is_too_old = re.match(r"v?1\.[0-6]\.", runtime.version)
        fix = (
            f"Upgrade containerd {runtime.version} to 1.7 or later, or set the plugin up without CDI."
            if is_too_old
            else "Set enable_cdi = true for containerd, and restart it."
        )
        evidence = [f"these go without: {some(pods)}"]
        yield Fault(
            runtime.name,
            message,
            evidence,
            f"{fix} Then make those pods again.",
            explains=pods,
            pods=pods,
            stops=resources,
        )
