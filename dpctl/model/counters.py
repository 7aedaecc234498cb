"""The errors that a device has counted. A count has no time, so only its growth shows a present fault."""

from collections.abc import Mapping
from typing import NamedTuple

PCIE_CORRECTED, PCIE_NONFATAL = "pcie_corrected", "pcie_nonfatal"


class Damage(NamedTuple):
    """A count or a state that tells of a fault by itself."""

    # A PCI address, or the name of the device's file in /dev where nothing leads from one to the other.
    device: str
    # Completes a sentence about the device.
    words: str
    # Where it was read.
    path: str
    cure: str
    is_sure: bool = True
    is_of_pcie: bool = False


class Counters(NamedTuple):
    # By PCI address, and then by the counter's name.
    totals: Mapping[str, Mapping[str, int]] = {}
    # The same for those that grew between two readings a second apart: by how much.
    growth: Mapping[str, Mapping[str, int]] = {}
