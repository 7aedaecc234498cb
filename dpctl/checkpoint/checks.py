"""Everything that the kubelet will hold against one state file."""

from collections.abc import Iterator

from dpctl.checkpoint.check_cpus import check_cpus
from dpctl.checkpoint.check_formats import check_format, copy_read
from dpctl.checkpoint.check_memory import check_memory
from dpctl.checkpoint.claims import DraState
from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.devices import DeviceCheckpoint, Generation
from dpctl.checkpoint.files import Contents, StateFile
from dpctl.checkpoint.memory import MemoryState
from dpctl.checkpoint.pod_level import reads_data_string
from dpctl.checkpoint.problems import NO_VERSION, Effect, FileFinding, FindingOrSkip, Target, drop_advice
from dpctl.model.findings import SkippedCheck
from dpctl.model.kubelet import Version

# The feature gate without which the kubelet never opens a file: when it came, and when it went on by default.
_GATES = {"memory": ("MemoryManager", 21, 22), "dra": ("DynamicResourceAllocation", 26, 34)}
_LOSSES = {
    "device": "running pods' devices can then be given out again, so drain the node first",
    "cpu": "running pods may then get other CPUs, so drain the node first",
    "memory": "running pods may then get memory on other nodes, so drain the node first",
    "dra": "prepared claims are then never unprepared, so drain the node first",
}


# The conversion came with 1.23, and was backported to these.
_FIRST_CONVERTING_PATCH = {20: 14, 21: 8, 22: 5}
_CONVERT = "Convert it with `dpctl checkpoint repair`."


def check(contents: Contents, target: Target) -> list[FindingOrSkip]:
    outcomes = [*_check_checksum(contents, target)]
    match contents:
        case DeviceCheckpoint():
            outcomes += check_devices(contents, target)
        case CpuState():
            outcomes += check_format(contents, target)
            if cpus := copy_read(contents, target):
                outcomes += check_cpus(cpus, target)
        case MemoryState():
            outcomes += check_format(contents, target)
            if memory := copy_read(contents, target):
                outcomes += check_memory(memory, target)
        case DraState():
            outcomes += _check_claims(contents, target)
    return [_if_read(each, contents.type, target) if isinstance(each, FileFinding) else each for each in outcomes]


def check_keys(file: StateFile) -> list[FileFinding]:
    """In an edited file, a key that the kubelet ignores is most likely a typo, and signing would lose its value."""
    contents, checksum, unknown = file.contents, file.contents.checksum, list(file.unknown_keys)
    if isinstance(contents, CpuState | MemoryState) and contents.data:
        unknown += [key.path for key in contents.data.unknown_keys]
    if not unknown or checksum.valid or (checksum.computed is None and checksum.stored is not None):
        return []
    message = f"the kubelet does not know the key {unknown[0][:200]}"
    return [FileFinding("key-unknown", Effect.NONE, message, "Correct its spelling, or remove it.", inconsistent=True)]


def rejection(code: str, file_type: str | None, message: str, first_try: str, target: Target) -> FileFinding:
    """For a file that the kubelet cannot load at all."""
    fix = f"{first_try} Failing that, remove it; {_LOSSES[file_type]}." if file_type else first_try
    problem = FileFinding(code, Effect.FORGET if file_type == "device" else Effect.EXIT, message, fix)
    return _if_read(problem, file_type, target)


def _if_read(problem: FileFinding, file_type: str | None, target: Target) -> FileFinding:
    if file_type not in _GATES or problem.effect is Effect.NONE:
        return problem
    gate, came, default_since = _GATES[file_type]
    setting = dict(target.config.feature_gates).get(gate) if target.config else None
    if target.before(came) or setting is False or (setting is None and target.config and target.before(default_since)):
        message = f"{problem.message}; this kubelet does not read the file"
        return FileFinding(problem.code, Effect.NONE, message, f"Remove it before {gate} is turned on.", moot=True)
    return problem


def _check_checksum(contents: Contents, target: Target) -> Iterator[FindingOrSkip]:
    name = "checksum"
    if isinstance(contents, CpuState | MemoryState) and contents.data and contents.top_level:
        if contents.data.error and reads_data_string(target):
            return  # the kubelet does not get as far as the checksum
        if reads_data_string(target):
            name = "dataChecksum"
        else:
            contents = contents.top_level
    checksum = contents.checksum
    waived = isinstance(contents, MemoryState) and contents.version == 1 and checksum.stored == 0 and target.since(36)
    if checksum.valid is False and not waived:
        message = f"its {name} is {checksum.stored}, and its contents give {checksum.computed}"
        yield rejection("checksum-wrong", contents.type, message, "Undo the edit.", Target())
    elif checksum.computed is None and checksum.stored is not None:
        yield SkippedCheck("checksum", f"the checksum rule of this {contents.type} format is not known")


def _check_claims(state: DraState, target: Target) -> Iterator[FindingOrSkip]:
    if target.version is None:
        yield NO_VERSION
    elif (state.data is None) == target.since(31):
        written_by = "1.27 to 1.30" if state.data is None else "from 1.31"
        message = f"it is in the format of kubelets {written_by}, which {target.version} cannot read"
        yield rejection("format-unsupported", "dra", message, "Go back to a kubelet that reads it.", Target())


def check_devices(checkpoint: DeviceCheckpoint, target: Target) -> Iterator[FindingOrSkip]:
    yield from _check_generation(checkpoint.generation, target)
    owners: dict[tuple[str, str], str] = {}
    seen: set[tuple[str, str, str]] = set()
    clashes: set[tuple[str, str]] = set()
    for entry in checkpoint.entries:
        uid, key = entry.pod_uid, (entry.pod_uid, entry.container, entry.resource)
        subject = f"{entry.resource} of container {entry.container} in pod {uid}"
        if error := entry.response_error:
            fix = f"Restore the entry, or {drop_advice([uid])}."
            yield FileFinding(
                "response-invalid", Effect.FORGET_ENTRY, f"the saved response for {subject} is {error}", fix, True
            )
        if key in seen or not (all(key) and entry.device_ids):
            message = (
                f"{subject} has two entries"
                if key in seen
                else "an entry lacks its pod, container, resource or devices"
            )
            yield FileFinding("entry-invalid", Effect.NONE, message, "Correct or remove that entry.", True)
        seen.add(key)
        for device_id in entry.device_ids:
            other = owners.setdefault((entry.resource, device_id), uid)
            if other != uid and (other, uid) not in clashes:
                clashes.add((other, uid))
                message = f"device {device_id} of {entry.resource} is given to both pod {other} and pod {uid}"
                yield FileFinding(
                    "device-held-twice", Effect.NONE, message, "Drop one of the two with --drop-pod.", True
                )


def _converts_lists(version: Version) -> bool:
    patched = version.patch is None or version.patch >= _FIRST_CONVERTING_PATCH.get(version.minor, 0)
    return 20 <= version.minor <= 30 and patched


def _check_generation(generation: Generation | None, target: Target) -> Iterator[FindingOrSkip]:
    if generation is Generation.UNWRAPPED:
        yield FileFinding(
            "format-unsupported", Effect.FORGET, "it is in the format of kubelet 1.10, with no checksum", _CONVERT
        )
    elif generation is None:
        return
    elif target.version is None:
        yield NO_VERSION
    elif generation is Generation.PER_NUMA and target.before(20):
        message = f"it lists devices per NUMA node, which kubelet {target.version} cannot read"
        yield FileFinding("format-unsupported", Effect.FORGET, message, _CONVERT)
    elif generation is Generation.LIST and _converts_lists(target.version):
        message = (
            f"it is in the format of kubelets up to 1.19; {target.version} takes every held device to be on node 0"
        )
        yield FileFinding("format-outdated", Effect.NONE, message, _CONVERT)
    elif generation is Generation.LIST and target.since(20):
        message = f"it is in the format of kubelets up to 1.19, which {target.version} cannot read"
        yield FileFinding("format-unsupported", Effect.FORGET, message, _CONVERT)
