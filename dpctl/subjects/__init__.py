"""One place for each subject: its values, its sources and its checks.

A module with sources or checks takes one line here. All else follows from what it declares.
"""

# Those with a code that marks devices. Every command that shows a device imports them, and reads what they need.
MARKING_DEVICES = (
    "dpctl.subjects.dra.checks.taints",
    "dpctl.subjects.health.checks.errors",
    "dpctl.subjects.health.checks.ports",
    "dpctl.subjects.kernel_log.checks.faults",
    "dpctl.subjects.kubelet.checks.holders",
    "dpctl.subjects.pci.checks.links",
    "dpctl.subjects.pci.checks.presence",
    "dpctl.subjects.pci.checks.uncounted",
    "dpctl.subjects.smi.checks",
)
# Those with a code that stops pods. `fit` and `allocate` import them too.
STOPPING_PODS = (
    "dpctl.subjects.cdi.checks.specs",
    "dpctl.subjects.drivers.checks",
    "dpctl.subjects.nvidia.checks.fabric",
    "dpctl.subjects.nvidia.checks.toolkit",
    "dpctl.subjects.runtime.checks.handlers",
)

OTHERS = (
    "dpctl.subjects.api.checks",
    "dpctl.subjects.cdi.checks.grants",
    "dpctl.subjects.containers.checks.access",
    "dpctl.subjects.containers.checks.usable",
    "dpctl.subjects.containers.checks.users",
    "dpctl.subjects.dra.checks.claims",
    "dpctl.subjects.dra.checks.drivers",
    "dpctl.subjects.health.checks.growth",
    "dpctl.subjects.health.checks.twins",
    "dpctl.subjects.kernel_log.checks.earlier",
    "dpctl.subjects.kubelet.checks.configuration",
    "dpctl.subjects.kubelet.checks.presence",
    "dpctl.subjects.machine.checks",
    "dpctl.subjects.nvidia.checks.operator",
    "dpctl.subjects.pci.checks.acs",
    "dpctl.subjects.plugins.checks.lists",
    "dpctl.subjects.plugins.checks.resources",
    "dpctl.subjects.plugins.checks.sockets",
    "dpctl.subjects.runtime.checks.starts",
    "dpctl.subjects.versions",
)
