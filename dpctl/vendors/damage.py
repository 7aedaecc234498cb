"""Reads the error counts that amdgpu, Neuron's driver and Gaudi's keep. Each read is a call to the firmware."""

import re
from collections.abc import Iterator, Sequence

from dpctl.files import Files, names_if_any, names_if_readable, number_after, text_if_readable
from dpctl.model.counters import Damage
from dpctl.model.hardware import PCI_DEVICES, HostDevice
from dpctl.model.wording import plural

_REPLACE = "if it returns, have the device replaced."
_NEURONS = "/sys/devices/virtual/neuron_device"
_NEURON_COUNTS = {
    "sram_ecc_uncorrected": "SRAM",
    "mem_ecc_uncorrected": "memory",
    "mem_ecc_repairable_uncorrected": "repairable memory",
}
# Newer drivers have a Gaudi's files in its own folder.
_GAUDI_CLASSES = {"/sys/devices/virtual/habanalabs": "", "/sys/class/habanalabs": "", "/sys/class/accel": "/device"}
_GAUDI_FAULTS = ("disabled", "needs reset", "malfunction")


def of_amd(files: Files, gpus: Sequence[HostDevice]) -> Iterator[Damage]:
    """Never xgmi_error, which a read clears."""
    for address in (each.pci.address for each in gpus):
        folder = f"{PCI_DEVICES}/{address}/ras"
        if text_if_readable(files, f"{PCI_DEVICES}/{address}/power/runtime_status") == "suspended":
            continue
        names = names_if_any(files, folder)
        for block in filter(None, (re.fullmatch(r"(\w+)_err_count|aca_(\w+)", name) for name in names)):
            path = f"{folder}/{block[0]}"
            text, place = text_if_readable(files, path), f"in its {block[1] or block[2]} block"
            if count := number_after("ue", text):
                yield Damage(
                    address,
                    f"counts {plural(count, 'uncorrectable error')} {place}",
                    path,
                    f"Reload amdgpu or reboot; {_REPLACE}",
                )
            elif count := number_after("de", text):
                cure = "The driver retires that memory. If the count grows, have the GPU checked."
                yield Damage(address, f"counts {plural(count, 'deferred error')} {place}", path, cure, is_sure=False)
        if "gpu_vram_bad_pages" in names:
            yield from _bad_pages(files, address, f"{folder}/gpu_vram_bad_pages")


def _bad_pages(files: Files, address: str, path: str) -> Iterator[Damage]:
    """Those that are flagged R are safely out of use."""
    flags = re.findall(r": *([FP])\s*$", text_if_readable(files, path) or "", re.MULTILINE)
    if count := flags.count("F"):
        words = f"has {plural(count, 'bad memory page')} that it could not take out of use"
        yield Damage(address, words, path, f"Reset the GPU or reboot; {_REPLACE}")
    elif flags:
        words = f"has {plural(len(flags), 'bad memory page')} that it has yet to take out of use"
        yield Damage(address, words, path, "Drain the node, and reset the GPU or reboot.", is_sure=False)


def of_neuron(files: Files, _: Sequence[HostDevice]) -> Iterator[Damage]:
    for name in (each for each in names_if_any(files, _NEURONS) if re.fullmatch("neuron[0-9]+", each)):
        for file, memory in _NEURON_COUNTS.items():
            path = f"{_NEURONS}/{name}/stats/hardware/{file}"
            if count := number_after("", text_if_readable(files, path)):
                words = f"counts {plural(count, f'uncorrected {memory} error')}"
                yield Damage(name, words, path, "Reboot; if it returns, replace the instance.")


def of_gaudi(files: Files, cards: Sequence[HostDevice]) -> Iterator[Damage]:
    folders = {each.pci.address: f"{PCI_DEVICES}/{each.pci.address}" for each in cards}
    for top, inside in _GAUDI_CLASSES.items():
        for folder in (
            f"{top}/{name}{inside}" for name in names_if_readable(files, top) or () if "control" not in name
        ):
            if (address := text_if_readable(files, f"{folder}/pci_addr")) and address in folders:
                folders[address] = folder
    for address, folder in folders.items():
        if (status := (text_if_readable(files, f"{folder}/status") or "").lower()) in _GAUDI_FAULTS:
            yield Damage(
                address, f'has the status "{status}"', f"{folder}/status", f"Reload habanalabs or reboot; {_REPLACE}"
            )
