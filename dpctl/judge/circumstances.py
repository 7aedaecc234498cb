"""What no single check knows: whether the node is starting, what the kernel logged, and what became of a plugin."""

from dpctl.judge.case import Case, shared
from dpctl.judge.entry import INFO, Entry, Fault, Skipped
from dpctl.judge.logged_evidence import with_logged_lines
from dpctl.judge.plugin_evidence import with_plugin
from dpctl.model.drivers import Drivers
from dpctl.model.wording import length_of_time
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.nvidia.operator import DRIVER_CONTAINERS, operator_pods

# In seconds: for services and plugins to start, and for a container to build and load a driver.
_TO_BOOT, _TO_INSTALL = 120, 300


def in_its_circumstances(entry: Entry, fault: Fault, case: Case) -> Fault | Skipped:
    if entry.gets_time and (fault.severity or entry.severity) is not INFO and (why := _why_not_yet(case)):
        return Skipped(f"{why}, so it is too early to judge this", next_step="Ask again in a few minutes.")
    return with_plugin(
        entry, fault if (fault.severity or entry.severity) is INFO else with_logged_lines(fault, case), case
    )


@shared
def _why_not_yet(case: Case) -> str | None:
    uptime, pods = (case.capture[DRIVERS].value or Drivers()).uptime, operator_pods(case.capture)
    if uptime is not None and uptime < (_TO_INSTALL if pods else _TO_BOOT):
        return f"the node booted {length_of_time(uptime)} ago"
    for pod in pods:
        for container in pod.containers:
            age = case.capture.taken - (container.created or 0)
            if (
                container.name in DRIVER_CONTAINERS
                and container.is_running
                and not container.attempt
                and age < _TO_INSTALL
            ):
                return f"{pod.label} began to install the driver {length_of_time(age)} ago"
    return None
