"""The kubelet's settings that dpctl uses, from the values that its files and flags give."""

import math
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from dpctl.errors import InvalidConfiguration
from dpctl.model.kubelet import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES, KubeletConfig
from dpctl.model.ordering import parse_ranges
from dpctl.model.pods import MemoryBlock
from dpctl.model.quantity import parse_quantity

# The keys that dpctl uses, each with the flag that overrides it.
FLAG_BY_KEY = {
    "topologyManagerPolicy": "topology-manager-policy",
    "topologyManagerScope": "topology-manager-scope",
    "topologyManagerPolicyOptions": "topology-manager-policy-options",
    "cpuManagerPolicy": "cpu-manager-policy",
    "cpuManagerPolicyOptions": "cpu-manager-policy-options",
    "memoryManagerPolicy": "memory-manager-policy",
    "reservedSystemCPUs": "reserved-cpus",
    "kubeReserved": "kube-reserved",
    "systemReserved": "system-reserved",
    "reservedMemory": "reserved-memory",
    "evictionHard": "eviction-hard",
    "featureGates": "feature-gates",
    "failCgroupV1": "fail-cgroupv1",
    "mergeDefaultEvictionSettings": "",
    "podLogsDir": "",
    "containerRuntimeEndpoint": "container-runtime-endpoint",
}
# The first of each is the default.
_CHOICES = {
    "topologyManagerPolicy": TOPOLOGY_POLICIES,
    "topologyManagerScope": TOPOLOGY_SCOPES,
    "cpuManagerPolicy": ("none", "static"),
    "memoryManagerPolicy": ("None", "Static"),
}


def config_from(values: Mapping[str, Any]) -> KubeletConfig:
    try:
        return _interpret({key: value for key, value in values.items() if key in FLAG_BY_KEY})
    except ValueError as error:
        raise InvalidConfiguration(f"the kubelet's configuration is not valid: {error}", "Correct it.") from None


def _interpret(values: Mapping[str, Any]) -> KubeletConfig:
    def choice(key: str) -> str:
        value = str(values.get(key, _CHOICES[key][0]))
        if key == "memoryManagerPolicy" and value == "none":
            return "None"
        if value not in _CHOICES[key]:
            raise ValueError(f"{key} is {value[:40]!r}, not one of {', '.join(_CHOICES[key])}")
        return value

    def reserved(resource: str) -> Fraction:
        texts = (pairs(values.get(key)).get(resource, "0") for key in ("kubeReserved", "systemReserved"))
        return sum(map(parse_quantity, texts), Fraction())

    topology_options = values.get("topologyManagerPolicyOptions")
    # Naming any threshold drops the defaults of the others.
    thresholds = values.get("evictionHard", {"memory.available": KubeletConfig.eviction_memory})
    thresholds = pairs(thresholds.replace("<", "=") if isinstance(thresholds, str) else thresholds)
    return KubeletConfig(
        topology_policy=choice("topologyManagerPolicy"),
        topology_scope=choice("topologyManagerScope"),
        cpu_policy=choice("cpuManagerPolicy"),
        memory_policy=choice("memoryManagerPolicy"),
        pod_logs_dir=str(values.get("podLogsDir", KubeletConfig.pod_logs_dir)),
        topology_options=tuple(sorted(pairs(topology_options).items())),
        prefers_closest_nodes=("prefer-closest-numa-nodes", True) in _switches(topology_options),
        cpu_options=tuple(name for name, on in _switches(values.get("cpuManagerPolicyOptions")) if on),
        reserved_cpus=parse_ranges(str(values.get("reservedSystemCPUs", ""))),
        reserved_cpu_quantity=reserved("cpu"),
        reserved_memory_bytes=math.ceil(reserved("memory")),
        eviction_memory=thresholds.get("memory.available", "0"),
        reserved_memory=tuple(_reserved_memory(values.get("reservedMemory", []))),
        feature_gates=_switches(values.get("featureGates")),
        stated=values,
        runtime_endpoint=str(values.get("containerRuntimeEndpoint", "")),
        cpu_option_names=tuple(pairs(values.get("cpuManagerPolicyOptions"))),
        refuses_cgroup_v1=is_true(values["failCgroupV1"]) if "failCgroupV1" in values else None,
    )


def pairs(value: Any) -> dict[str, str]:
    """A mapping from the file, or a flag's a=1,b=2."""
    if isinstance(value, dict):
        return {key: str(item) for key, item in value.items() if isinstance(item, str | int | float)}
    if not isinstance(value, str):
        return {}
    parts = (part.partition("=") for part in value.split(","))
    return {key.strip(): item.strip() for key, _, item in parts if key.strip()}


def _switches(value: Any) -> tuple[tuple[str, bool], ...]:
    return tuple((name, is_true(text)) for name, text in sorted(pairs(value).items()))


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "t", "1", "yes", "on")


def _reserved_memory(value: Any) -> Iterator[MemoryBlock]:
    if isinstance(value, str):  # 0:memory=1Gi,hugepages-2Mi=4Mi;1:memory=1Gi
        parts = (part.partition(":") for part in re.split(r"[;,](?=\s*[0-9]+:)", value))
        value = [{"numaNode": node, "limits": limits} for node, _, limits in parts]
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError("reservedMemory is not a list of NUMA nodes")
    for item in value:
        for kind, size in pairs(item.get("limits")).items():
            yield MemoryBlock(kind, math.ceil(parse_quantity(size)), (int(str(item.get("numaNode", 0))),))
