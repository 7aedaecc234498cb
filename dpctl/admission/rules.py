"""The kubelet that decides: its configuration, and what its version does differently."""

from dataclasses import replace

from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletConfig, Version

# The range that has been compared with running kubelets.
OLDEST, NEWEST = Version(1, 23), Version(1, 34)


@frozen
class Rules:
    version: Version
    config: KubeletConfig

    @property
    def policy(self) -> str:
        return self.config.topology_policy

    @property
    def scope(self) -> str:
        return self.config.topology_scope

    def under(self, policy: str | None, scope: str | None) -> "Rules":
        changed = replace(self.config, topology_policy=policy or self.policy, topology_scope=scope or self.scope)
        return replace(self, config=changed)

    def since(self, minor: int) -> bool:
        return not self.version.before(1, minor)

    def gate(self, name: str) -> bool | None:
        return dict(self.config.feature_gates).get(name)

    def objection(self, nodes: int) -> str | None:
        """Why a kubelet would refuse to start so, on a machine with that many NUMA nodes."""
        allowed = dict(self.config.topology_options).get("max-allowable-numa-nodes", "")
        if self.policy != "none" and nodes > (most := int(allowed) if allowed.isdecimal() else 8):
            return f"a topology policy takes at most {most} NUMA nodes, unless max-allowable-numa-nodes says more"
        if self.policy == "single-numa-node" and self.config.has_cpu_option("align-by-socket"):
            return "single-numa-node cannot be combined with the CPU option align-by-socket"
        return None

    @property
    def prefers_only_equal_masks(self) -> bool:
        return self.since(24)

    @property
    def checks_device_health(self) -> bool:
        return self._backported({25: 10, 26: 5, 27: 2})

    @property
    def ignores_empty_topology(self) -> bool:
        return self.since(26)

    @property
    def counts_free_cores(self) -> bool:
        return self.since(27)

    @property
    def has_sidecars(self) -> bool:
        return self.since(29) and self.gate("SidecarContainers") is not False

    @property
    def checks_memory_groups(self) -> bool:
        return self.since(32)

    @property
    def has_pod_level_resources(self) -> bool:
        return self.since(34) and self.gate("PodLevelResources") is not False

    @property
    def hints_only_device_hosts(self) -> bool:
        return self._backported({35: 6, 36: 3})

    def _backported(self, first_patches: dict[int, int]) -> bool:
        """A version without a patch level stands for the latest."""
        minor, patch = self.version.minor, self.version.patch
        return self.since(min(first_patches)) and (patch is None or patch >= first_patches.get(minor, 0))
