"""One node's answer to `topology --pci`."""

from dpctl.actions.read import read_with
from dpctl.cli.notes import Note, caveats_of
from dpctl.cli.report import Report, Result, named
from dpctl.errors import Unreadable
from dpctl.model.kubelet import KubeletState
from dpctl.model.wording import some
from dpctl.node.require import asked_for_failures, require_devices
from dpctl.render.output import Format, Output
from dpctl.render.pci_paths import matrix_sections, pci_keys
from dpctl.render.pci_tree import tree_lines
from dpctl.render.topology import topology_document
from dpctl.settings import Settings
from dpctl.subjects.machine.topology import topology_of
from dpctl.subjects.pci.layout import placed_devices
from dpctl.subjects.pci.sources import PCI_TREE


async def pci_report(settings: Settings, output: Output) -> Report:
    state, found = await read_with(settings, PCI_TREE)
    reading = found[PCI_TREE]
    if state.kubelet.state is not KubeletState.ABSENT or state.socket:
        require_devices(state, settings)
    if reading.error:
        raise reading.error
    tree, hardware = reading.value or {}, state.hardware
    devices = placed_devices(tree, hardware)
    if output.structured:
        document = topology_document(state, topology_of(state, state.resources))
        result = Result(document | pci_keys(tree, hardware, devices))
    elif output.format is Format.NAME:
        result = Result(names=[named(settings, each.physical.address) for each in devices if each.physical.address])
    else:
        matrix = matrix_sections(tree, hardware, output) if output.headers and tree else []
        result = Result(sections=[tree_lines(devices, hardware, output), *matrix])

    notes = caveats_of(state, state.resources, with_usual=output.wide)
    if not devices:
        notes.append(Note("the host shows no GPU, accelerator or NIC on a PCI bus."))
    failures = asked_for_failures(state)
    if unplaced := [each.physical.label for each in devices if each.seat is None and not each.physical.absence]:
        failures.append(
            Unreadable(
                f"sysfs does not show the place of {some(unplaced)}", "Run dpctl where it sees the whole of /sys."
            )
        )
    return Report(result, notes, failures)
