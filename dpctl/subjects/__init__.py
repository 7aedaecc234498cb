"""One place for each subject: its values, its sources and its checks.

A module with sources or checks takes one line here. All else follows from what it declares.
"""

# Those with a code that marks devices. Every command that shows a device imports them, and reads what they need.
MARKING_DEVICES = (
    "dpctl.doctor.checks.faults",
    "dpctl.doctor.checks.hardware",
    "dpctl.doctor.checks.holders",
    "dpctl.doctor.checks.links",
    "dpctl.doctor.checks.uncounted",
)
OTHERS = (
    "dpctl.doctor.checks.access",
    "dpctl.doctor.checks.allocations",
    "dpctl.doctor.checks.claims",
    "dpctl.doctor.checks.configuration",
    "dpctl.doctor.checks.drivers",
    "dpctl.doctor.checks.expectations",
    "dpctl.doctor.checks.kubelet",
    "dpctl.doctor.checks.lists",
    "dpctl.doctor.checks.resources",
    "dpctl.doctor.checks.sockets",
    "dpctl.doctor.checks.state_files",
    "dpctl.doctor.checks.topology",
    "dpctl.doctor.checks.users",
    "dpctl.sources.versions",
)
