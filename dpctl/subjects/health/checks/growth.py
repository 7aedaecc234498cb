"""Links whose errors go on: counters that grow, and ports that keep going down."""

from collections import Counter
from collections.abc import Iterator

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.device_words import describe
from dpctl.judge.entry import INFO, WARNING, Fault, code
from dpctl.judge.needs import where_there_is_hardware
from dpctl.model.counters import PCIE_CORRECTED, PCIE_NONFATAL, Counters
from dpctl.model.log_signs import LINK_WENT_DOWN
from dpctl.model.wording import some
from dpctl.subjects.health.checks.errors import devices_behind
from dpctl.subjects.health.sources import COUNTERS
from dpctl.subjects.health.users import used_by, users_of_device
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_TREE

# In a second. A sound PCIe link may correct an error now and then.
_MOST_CORRECTED = 10
# These can as well be the doing of a peer, or of a program.
_NOT_SURELY_OURS = ("rnr_nak_retry_err", "unresponsive_remote_events", "impaired_remote_conn_events")
_LARGEST = {"link_downed": 255, "link_error_recovery": 255, "symbol_error": 65535, "port_rcv_errors": 65535}
# Within so many seconds.
_FEWEST_FLAPS, _FLAPPING_TIME = 3, 3600


@code(
    "link-errors-growing",
    WARNING,
    means="The error counters of an RDMA port, or of a PCIe link, grew between two readings a second apart. Jobs run "
    "more slowly, and the link may fail. It is only info for those that a peer can cause, or that are full.",
    remedy="Drain the node. For a port, clean or replace the cable. For PCIe, reseat the card and its riser.",
    rank=121,
    needs=[where_there_is_hardware(COUNTERS)],
    uses=[HOST_DEVICES, PCI_TREE],
    causes=["device-fault", "link-degraded", "port-down", "port-slow"],
)
def link_errors_growing(case: Case) -> Iterator[Fault]:
    counters = case.capture[COUNTERS].value or Counters()
    for address, totals in counters.totals.items():
        if stuck := [f"{name} is {most}" for name, most in _LARGEST.items() if totals.get(name) == most]:
            message = f"a counter of the port at {address} is stuck at its largest value, so nothing shows its growth"
            yield Fault(address, message, stuck, "Reset its counters with `perfquery -R`, and ask again.", INFO)
    for address, grown in counters.growth.items():
        growth = {name: more for name, more in grown.items() if name != PCIE_CORRECTED or more > _MOST_CORRECTED}
        if not (growth and (behind := devices_behind(case, address))):
            continue
        pods = sorted({pod for each in behind for pod in users_of_device(case.capture, case.state, each).pods})
        is_pcie, names = growth.keys() <= {PCIE_CORRECTED, PCIE_NONFATAL}, [each.name for each in behind]
        link = f"the PCIe link at {address}, of" if is_pcie else "the port of"
        message = f"errors are growing on {link} {some(each.label for each in behind)}{used_by(pods)}"
        evidence = [
            f"{name} was {counters.totals.get(address, {}).get(name, 0)}, and grew by {more} in a second"
            for name, more in growth.items()
        ]
        fix = "reseat the card and its riser." if is_pcie else "clean or replace the cable and its transceivers."
        fault = Fault(address, message, evidence, f"Drain the node, and {fix}", about=names, devices=names, pods=pods)
        if growth.keys() <= set(_NOT_SURELY_OURS):
            fault = fault._replace(severity=INFO, fix="Look at the nodes that its jobs talk to as well.")
        yield fault


@code(
    "port-flapping",
    WARNING,
    means="The kernel logged that a port's link went down 3 times or more within the last hour. Each time can end a "
    "job.",
    remedy="Drain the node, and clean or replace the cable and its transceivers.",
    rank=120,
    needs=[needs.kernel_log],
    uses=[HOST_DEVICES],
    consults=[COUNTERS],
    causes=["device-fault", "port-down"],
)
def port_flapping(case: Case) -> Iterator[Fault]:
    log = case.capture[KERNEL_LOG].value
    downs = Counter[str]()
    for fault in log.faults if log else ():
        if log and fault.reason == LINK_WENT_DOWN and log.read_at - fault.last_time <= _FLAPPING_TIME:
            downs[fault.address] += fault.count
    for address, count in downs.items():
        physical = case.state.hardware.by_address.get(address)
        # A virtual function's link goes with its port's, and with each pod that it is moved into.
        if count < _FEWEST_FLAPS or not (physical and physical.host) or physical.host.parent:
            continue
        pods, names = users_of_device(case.capture, case.state, physical).pods, [physical.name]
        total = (case.capture[COUNTERS].value or Counters()).totals.get(address, {}).get("link_downed")
        message = f"the link of {physical.label} went down {count} times within an hour{used_by(pods)}"
        evidence = [describe(physical.host), *([f"its counter link_downed is {total}"] if total else [])]
        fix = "Drain the node, and clean or replace the cable and its transceivers."
        yield Fault(physical.name, message, evidence, fix, devices=names, pods=pods)
