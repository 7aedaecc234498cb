"""What is kept of nvidia-smi's answers."""

from collections.abc import Mapping
from typing import NamedTuple


class SmiReport(NamedTuple):
    # By PCI address, and then by SERIAL or the name of one of the READINGS that is bad.
    gpus: Mapping[str, Mapping[str, str]] = {}
    # By the UUID of a MIG instance, that of its GPU.
    instances: Mapping[str, str] = {}
    # The addresses of those that were not asked, as the kernel has logged a hardware fault of theirs.
    passed_over: tuple[str, ...] = ()
    # Its words, if it told of no GPU at all.
    failure: str | None = None
    # In what way it did not return, if so.
    hang: str | None = None
