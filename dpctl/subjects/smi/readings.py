"""What dpctl takes from nvidia-smi, whose names for one thing change from driver to driver."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dpctl.model.hardware import SERIAL
from dpctl.model.log_signs import ADDRESS, address_in
from dpctl.model.wording import shortened
from dpctl.subjects.smi.values import SmiReport

_END = "</nvidia_smi_log>"
_RESET = "Drain the node, and reset the GPU or reboot."
_REPLACE = "Drain the node, and have the GPU replaced."
_FABRIC = "See the fabric manager's log, and restart it once the node is drained."
_SOME, _YES, _ACTIVE = "[1-9][0-9]*", "Yes|True", "Active"
_SLOWDOWN = r"clocks_(?:throttle|event)_reasons/(?:clocks_(?:throttle|event)_reason_|hw_slowdown/)?"


class SmiReading(NamedTuple):
    # For the whole path below a GPU, in the XML or in the text, whose labels are spelt like tags here.
    path: str
    # For the whole of a value that is bad.
    bad: str
    # Completes a sentence about the GPU, with {} for the value.
    words: str
    fix: str
    is_sure: bool = True


# The gravest first. Snapshots have these names.
READINGS = {
    "lost": SmiReading("complaint/handle", ".+", "cannot be reached ({})", _RESET),
    "row-failure": SmiReading(
        "remapped_rows/(?:remapped_row_failure|remapping_failure_occurred)",
        _YES,
        "could not replace a bad row of its memory",
        _REPLACE,
    ),
    "unrepairable": SmiReading("ecc_errors/unrepairable_memory", _YES, "has memory that cannot be repaired", _REPLACE),
    "sram-threshold": SmiReading(
        "ecc_errors/aggregate/sram_threshold_exceeded", _YES, "has had more SRAM errors than NVIDIA allows", _REPLACE
    ),
    "ecc": SmiReading(
        "ecc_errors/volatile/(?:[ds]ram_uncorrectable(?:_parity|_sec_?ded)?|double_bit/total)",
        _SOME,
        "has had uncorrectable memory errors since the driver loaded ({})",
        _RESET,
    ),
    "recovery": SmiReading(
        "gpu_recovery_action", "(?!None|.?Unknown Error).+", 'needs the recovery action "{}"', _RESET
    ),
    "reset": SmiReading(
        "gpu_reset_status/(?:reset_required|drain_and_reset_recommended)", _YES, "needs a reset", _RESET
    ),
    "unreadable": SmiReading(".*", r"\[?GPU (?:requires reset|is lost)\]?", "cannot be read: {}", _RESET),
    "inforom": SmiReading("complaint/inforom", ".+", "has damaged records (infoROM)", _REPLACE, is_sure=False),
    "unknown-error": SmiReading(
        "(?:ecc_errors|remapped_rows|temperature)/.*|gpu_recovery_action",
        r"\[?Unknown Error\]?",
        "does not tell its own state",
        _RESET,
        is_sure=False,
    ),
    "repair-pending": SmiReading(
        "remapped_rows/(?:remapped_row_)?pending|ecc_errors/(?:channel|tpc)_repair_pending"
        "|retired_pages/pending_(?:retirement|(?:page_)?blacklist)",
        _YES,
        "has bad memory that only a reset takes out of use",
        _RESET,
        is_sure=False,
    ),
    "fabric-status": SmiReading(
        "fabric/status", "(?!Success|.?Unknown Error).+", "could not join the NVLink fabric ({})", _FABRIC
    ),
    "fabric-state": SmiReading(
        "fabric/state", "In Progress|Not Started", "has not joined the NVLink fabric ({})", _FABRIC, is_sure=False
    ),
    "fabric-health": SmiReading(
        "fabric/health/(?:summary|bandwidth|route_unhealthy)",
        "Unhealthy|Limited.*|Degraded|True",
        "has a weakened NVLink fabric ({})",
        _FABRIC,
        is_sure=False,
    ),
    "heat": SmiReading(
        f"{_SLOWDOWN}hw_thermal_slowdown",
        _ACTIVE,
        "slows itself down for heat",
        "Check the node's fans and airflow.",
        is_sure=False,
    ),
    "power": SmiReading(
        f"{_SLOWDOWN}hw_power_brake_slowdown",
        _ACTIVE,
        "is slowed down by the power brake",
        "Check the node's power supplies.",
        is_sure=False,
    ),
    "slowdown": SmiReading(
        f"{_SLOWDOWN}hw_slowdown",
        _ACTIVE,
        "is slowed down by its hardware",
        "Check the node's cooling and power.",
        is_sure=False,
    ),
}
# Its lines about one GPU, by the path that they stand for.
_COMPLAINTS = {
    "complaint/handle": rf"Unable to determine the device handle for (?i:gpu) ?(?:[0-9]+: )?{ADDRESS}: (?P<words>.+)",
    "complaint/inforom": rf"infoROM is (?P<words>corrupted) at gpu {ADDRESS}",
}
_NO_VALUE = re.compile(r"|\[?(?:N/A|Not Supported|Insufficient Permissions)\]?|.*deprecated.*", re.IGNORECASE)


def report_of(text: str) -> SmiReport:
    """From all that one call printed, in XML or in text."""
    try:
        gpus, failure = facts_in_xml(text) if "<?xml" in text else facts_in_text(text), None
    except ValueError as error:
        gpus, failure = {}, f"its XML is not sound ({error})"
    for path, pattern in _COMPLAINTS.items():
        for match in re.finditer(pattern, text):
            gpus.setdefault(address_in(match), {}).update(_facts({path: match["words"].strip()}))
    if not (gpus or failure):
        failure = shortened(" ".join(text.split()), 200) or "it printed nothing"
    return SmiReport(gpus, failure=failure)


def facts_in_xml(text: str) -> dict[str, dict[str, str]]:
    """For `SmiReport.gpus`. Raises ValueError for what is not its XML."""
    from xml.etree import ElementTree

    if "<!ENTITY" in text:
        raise ValueError("it defines entities")
    try:
        # It prints its warnings before and after that.
        root = ElementTree.fromstring("".join(text[max(text.find("<?xml"), 0) :].partition(_END)[:2]))
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    found = {}
    for gpu in root.iterfind("gpu"):
        values, pending = {}, [(each.tag, each) for each in gpu]
        while pending:
            path, element = pending.pop()
            values[path] = (element.text or "").strip()
            pending += [(f"{path}/{each.tag}", each) for each in element] if path.count("/") < 3 else []
        if address := re.fullmatch(ADDRESS, values.get("pci/pci_bus_id") or gpu.get("id", "")):
            found[address_in(address)] = dict(_facts(values))
    return found


def facts_in_text(text: str) -> dict[str, dict[str, str]]:
    """The same from `nvidia-smi -q`, which a bug report has."""
    found = {}
    _, *parts = re.split(r"^GPU ([0-9A-Fa-f:.]+)\s*$", text, flags=re.MULTILINE)
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        values, above = {}, dict[int, str]()
        for line in filter(str.strip, body.splitlines()):
            label, _, value = line.partition(" : ")
            depth = len(label) - len(label.lstrip())
            above = {own: name for own, name in above.items() if own < depth} | {
                depth: re.sub(r"\W+", "_", label.strip().lower())
            }
            values["/".join(above.values())] = value.strip()
        if address := re.fullmatch(ADDRESS, title):
            found[address_in(address)] = dict(_facts(values))
    return found


def _facts(values: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The serial number, and the readings that are bad."""
    known = {path: value[:80] for path, value in values.items() if not _NO_VALUE.fullmatch(value)}
    if serial := known.get("serial") or known.get("serial_number"):
        yield SERIAL, serial
    for name, reading in READINGS.items():
        own = [value for path, value in known.items() if re.fullmatch(reading.path, path)]
        if bad := next((each for each in own if re.fullmatch(reading.bad, each)), None):
            yield name, bad


def instances_in(text: str) -> dict[str, str]:
    """For `SmiReport.instances`, from `nvidia-smi -L`."""
    found, gpu = {}, None
    for uuid in re.findall(r"\(UUID: ((?:GPU|MIG)-[\w/-]+)\)", text):
        if uuid.startswith("GPU-"):
            gpu = uuid
        elif gpu:
            found[uuid] = gpu
    return found
