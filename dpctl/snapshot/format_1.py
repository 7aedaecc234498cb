"""Turns a snapshot of format 1, as releases 0.1.0 and 0.2.0 wrote it, into format 2. Nothing else knows of format 1.

The lists here are closed: they say what those releases read, whatever has been added since.
"""

import base64
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from dpctl.errors import DpctlError
from dpctl.model.coverage import REDACTED_AWAY, Omission
from dpctl.model.machine import PCI_ADDRESS
from dpctl.rpc.plugin import decode_info, decode_options
from dpctl.snapshot.values import save_value
from dpctl.subjects.containers.read.proc import processes_unseen
from dpctl.text.mapping import load_mapping

_Json: TypeAlias = dict[str, Any]

_FILE_SOURCES = (
    "machine", "cpus", "cgroup-version", "host-devices", "pci-functions", "pci-tree", "host-paths", "cdi", "dra-health",
)  # fmt: skip
# By their old names, which are also their keys in `values`.
_VALUE_SOURCES = {
    "kubelet-log": "kubelet-log",
    "running": "running-containers",
    "plugin-pods": "plugin-pods",
    "device-use": "device-use",
    "versions": "versions",
}
# What 0.1.0 read. It wrote no `parts`.
_FIRST_PARTS = (
    "machine", "cpus", "host-devices", "pci-functions", "host-paths", "cdi", "containers", "next-start", "registration",
    "strays",
)  # fmt: skip
_STATE_FILES = {
    "cpu-state": "cpu_manager_state",
    "memory-state": "memory_manager_state",
    "dra-state": "dra_manager_state",
}

# Format 1 left out a text or a link that did not exist. These are the ones that were looked for.
_PCI, _NUMA, _CPU, _GPUS = (
    "/sys/bus/pci/devices",
    "/sys/devices/system/node",
    "/sys/devices/system/cpu",
    "/proc/driver/nvidia/gpus",
)
_PCI_TEXTS = (
    "class", "vendor", "device", "numa_node", "sriov_numvfs", "boot_vga", "mem_info_vram_vendor",
    "current_compute_partition", "current_link_width", "max_link_width", "power/runtime_status",
)  # fmt: skip
_PCI_LINKS = ("driver", "physfn", "iommu_group")
_OTHER_TEXTS = (f"{_CPU}/online", "/proc/meminfo", "/proc/1/net/route", "/sys/fs/cgroup/cgroup.controllers")
# 0.1.0 did not look into these, and its answers took them as empty.
_PCI_FOLDERS = (
    "drm", "accel", "net", "infiniband", "infiniband_verbs", "infiniband_mad", "vfio-dev", "mdev_supported_types",
)  # fmt: skip
_ADDRESS = re.compile(PCI_ADDRESS)


def migrated(old: _Json) -> _Json:
    parts = {
        name: error for name, error in old.get("parts", dict.fromkeys(_FIRST_PARTS)).items() if not _is_lack(error)
    }
    record = _record(old["host"])
    if "pci-tree" not in parts:
        _complete_first_release(record)
    sources = _kubelet(old) | _plugins(old) | _state_files(old, record)
    listed: dict[str, tuple[str, Any]] = {name: (name, record) for name in _FILE_SOURCES}
    listed |= {name: (new, old.get("values", {}).get(name)) for name, new in _VALUE_SOURCES.items()}
    listed |= {name: (name, sources.pop(name)["kept"]) for name in ("next-start", "registration", "strays")}
    for name, (new_name, kept) in listed.items():
        if name in parts:
            sources[new_name] = _entry(None if parts[name] else kept, parts[name])
    if "containers" in parts:
        sources["container-variables"] = _variables(old, parts["containers"])
    if (log := old.get("kernelLog")) and (log["value"] or log["error"]) and not _is_lack(log["error"]):
        sources["kernel-log"] = _converted(log, _kernel_log)
    sources["api"] = _entry(old.get("api", {}))
    return {
        **{key: old[key] for key in ("redacted", "node", "pluginDir", "pid", "flagsSeen")},
        "taken": old.get("taken", "1970-01-01T00:00:00Z"),
        "root": old["root"]["value"] or _error(old["root"]["error"]),
        "unconfirmed": old.get("unconfirmed", []),
        # It does not say how its pod was made, and few could look into containers or see all of the host.
        "leftOut": [Omission.CONTAINERS.value, Omission.HOST_PATHS.value],
        "sources": sources,
    }


def _is_lack(error: _Json | None) -> bool:
    """A copy that 0.2.0 made of a snapshot of 0.1.0 has what that lacked as failures."""
    return error is not None and (
        " is too old to have " in error["cause"] or error["cause"].endswith("in the snapshot")
    )


def _entry(kept: Any, error: _Json | None = None) -> _Json:
    return {"kept": kept, "error": _error(error)}


def _converted(reading: _Json, convert: Callable[[Any], Any]) -> _Json:
    return _entry(None if reading["value"] is None else convert(reading["value"]), reading["error"])


def _error(old: _Json | None) -> _Json | None:
    if old is None:
        return None
    error = {"error": old["type"], "cause": old["cause"], "next_step": old["nextStep"]}
    if "blockedPath" in old:
        return error | {"error": "Blocked", "path": old["blockedPath"]}
    if old.get("leftOut") or old["cause"] == REDACTED_AWAY:
        return error | {"error": "LeftOut"}
    if old.get("invalidConfiguration"):
        return error | {"error": "InvalidConfiguration"}
    return error | {"status": old.get("status", ""), "details": old.get("details", "")}


def _failure(kind: str, cause: str, next_step: str = "") -> _Json:
    return {"error": kind, "cause": cause, "next_step": next_step}


def _kubelet(old: _Json) -> _Json:
    kubelet = old["kubelet"]

    def config(saved: _Json) -> _Json:
        known = saved.get("flagsKnown", old["flagsSeen"])
        return {
            "values": saved["values"],
            "modified": saved["modified"],
            "flags_known": known,
            "gaps": saved.get("gaps", []),
        }

    status = {
        "state": kubelet["state"],
        "started": kubelet["started"],
        "checkpoint_written": kubelet["checkpointWritten"],
    }
    installed = kubelet["installedVersion"] and _version(kubelet["installedVersion"])
    sources = {
        "kubelet": _entry(status, kubelet["error"]),
        "kubelet-config": _converted(old["config"], config),
        "kubelet-version": _converted(kubelet["version"], _version),
        "pod-resources": _converted(kubelet["list"], lambda reply: {"base64": reply}),
        "allocatable": _converted(kubelet["allocatable"], lambda reply: {"base64": reply}),
        "pod-logs": _converted(kubelet["podLogs"], _logged_pods),
        "pod-folders": _converted(kubelet["podFolders"], dict),
        "next-start": _entry({"on_node": kubelet["onNode"], "running": kubelet["running"], "version": installed}),
        "registration": _entry(
            {"refusal": _error(kubelet["registrationError"]), "hidden_kubelet": kubelet["hiddenPID"]}
        ),
    }
    # A kubelet that is too old for the call was the one failure of it that had no next step.
    if (error := sources["allocatable"]["error"]) and error["error"] == "Unreadable" and not error["next_step"]:
        error["error"] = "NotServed"
    for name in ("pod-logs", "pod-folders"):
        if kubelet["state"] == "absent" and sources[name] == _entry(None):
            sources[name] = _entry({})
    return sources


def _version(text: str) -> _Json:
    return dict(zip(("major", "minor", "patch"), map(int, text.split(".")), strict=False))


def _logged_pods(folders: _Json) -> _Json:
    named = ((*folder.split("_"), modified) for folder, modified in folders.items())
    return {uid: {"namespace": namespace, "name": name, "modified": at} for namespace, name, uid, at in named}


def _state_files(old: _Json, record: _Json) -> _Json:
    """Takes them out of the record."""
    paths = {"checkpoint": f"{old['pluginDir']}/kubelet_internal_checkpoint"}
    sources = {name: _entry(None, old["root"]["error"]) for name in _STATE_FILES}
    if root := old["root"]["value"]:
        paths |= {name: f"{root.rstrip('/')}/{file}" for name, file in _STATE_FILES.items()}
    for name, path in paths.items():
        unrecorded = _failure("TooOld", f"{path} is not in the snapshot", "Take a new one with this dpctl.")
        answer = record["contents"].pop(path, unrecorded)
        sources[name] = {"kept": None, "error": answer} if "error" in answer else _entry(answer)
    return sources


def _plugins(old: _Json) -> _Json:
    written = old["kubelet"]["checkpointWritten"]

    def with_heard(saved: _Json) -> _Json:
        return _plugin(saved) | {"heard": written is None or float(written) >= float(saved["created"] or 0)}

    lists = {socket: _error(each["error"]) or {"base64": each["value"]} for socket, each in old["deviceLists"].items()}
    return {
        "socket-files": _converted(old["sockets"], lambda plugins: [each["socket"] for each in plugins]),
        "sockets": _converted(old["sockets"], lambda plugins: [with_heard(each) for each in plugins]),
        "strays": _entry([_plugin(each) for each in old["straySockets"]]),
        "device-lists": _entry(lists),
    }


def _plugin(old: _Json) -> _Json:
    def decoded(method: str, decode: Callable[[bytes], object]) -> Any:
        reply = old["replies"].get(method)
        return None if reply is None else save_value(decode(base64.b64decode(reply, validate=True)))

    failure = old["error"] and old["error"]["type"]
    states = {None: "ready", "NotListening": "stale", "Unresponsive": "unresponsive"}
    return {
        **{key: old[key] for key in ("socket", "endpoint", "process", "created")},
        "state": states.get(failure, "error"),
        "error": _error(old["error"]),
        "answers": failure in (None, "CallFailed"),
        "info": decoded("GetInfo", decode_info),
        "options": decoded("GetDevicePluginOptions", decode_options),
        "registered": old["kubeletConnected"],
        "replies": [[method, {"base64": reply}] for method, reply in old["replies"].items()],
        "silent_driver": old.get("silentDriver"),
    }


def _variables(old: _Json, error: _Json | None) -> _Json:
    if error:
        return _entry(None, error)
    if (rows := old["containerVariables"]) is not None:
        return _entry([dict(zip(("pod_uid", "container", "name", "value"), row, strict=True)) for row in rows])
    unseen = _failure("LeftOut", REDACTED_AWAY) if old["redacted"] else save_value(processes_unseen())
    return {"kept": None, "error": unseen}


def _kernel_log(old: _Json) -> _Json:
    faults = [each | {"last_time": each["lastTime"], "cleared_by": each["clearedBy"]} for each in old["faults"]]
    return old | {"read_at": old["readAt"], "faults": faults, "gpu_addresses": old["gpuAddresses"]}


def _record(host: _Json) -> _Json:
    """One record served all sources."""
    folders = {
        path: _error(each.get("error")) or each["names"]
        for path, each in host["folders"].items()
        if not _is_lack(each.get("error"))
    }
    contents = {path: _error(each.get("error")) or each for path, each in host["files"].items()}
    links = host["links"] | host.get("linkTargets", {})
    addresses = {each.lower() for each in _ADDRESS.findall(json.dumps([folders, links, list(host["texts"])]))}
    functions = [f"{_PCI}/{address}" for address in addresses]
    sought_links = [*functions, *(f"{function}/{name}" for function in functions for name in _PCI_LINKS)]
    sought_links += [
        f"{path}/{name}/master" for path in folders if path.endswith("/net") for name in _names(folders, path)
    ]
    return {
        "folders": folders,
        "contents": contents,
        "texts": dict.fromkeys(_sought_texts(folders, functions)) | host["texts"],
        "links": dict.fromkeys(sought_links) | links,
        "kinds": host["kinds"],
    }


def _names(folders: _Json, path: str) -> list[str]:
    names = folders.get(path)
    return names if isinstance(names, list) else []


def _sought_texts(folders: _Json, functions: list[str]) -> Iterator[str]:
    yield from _OTHER_TEXTS
    yield from (f"{function}/{name}" for function in functions for name in _PCI_TEXTS)
    yield from (f"{_GPUS}/{address}/information" for address in _names(folders, _GPUS))
    for node in _names(folders, _NUMA):
        yield from (f"{_NUMA}/{node}/{name}" for name in ("meminfo", "cpulist", "distance"))
    for path in (path for path in folders if path.endswith("/hugepages")):
        yield from (f"{path}/{size}/{name}_hugepages" for size in _names(folders, path) for name in ("nr", "free"))


def _complete_first_release(record: _Json) -> None:
    folders, contents = record["folders"], record["contents"]
    functions = [path for path in record["links"] if _ADDRESS.fullmatch(path.removeprefix(f"{_PCI}/"))]
    for path in (f"{function}/{name}" for function in functions for name in _PCI_FOLDERS):
        folders.setdefault(path, [])
    # It counted a GPU's MIG instances without looking into them. They mostly hold one compute instance each.
    for path in [path for path in folders if path.endswith("/mig")]:
        for name in _names(folders, path):
            folders.setdefault(f"{path}/{name}", ["ci0"])
    # It asked neither for a CDI spec's version nor for a device's edits, and its redaction dropped those.
    for path, content in contents.items():
        if path.startswith(("/etc/cdi/", "/var/run/cdi/")) and "text" in content:
            contents[path] = {"text": _completed(content["text"], path)}


def _completed(text: str, path: str) -> str:
    try:
        spec = load_mapping(text.encode(), path)
    except DpctlError:
        return text
    if "cdiversion" in text.lower() or not isinstance(devices := spec.get("devices"), list):
        return text
    devices = [{"containerEdits": {"env": ["UNKNOWN="]}} | each if isinstance(each, dict) else each for each in devices]
    return json.dumps({**spec, "cdiVersion": "1.0.0", "devices": devices})
