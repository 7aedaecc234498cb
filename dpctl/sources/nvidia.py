"""The GPUs that NVIDIA's driver lists, from /proc."""

import contextlib
import re
import subprocess
from dataclasses import replace

from dpctl.deadlines import Watched
from dpctl.model.hardware import HostDevice, Kind
from dpctl.model.host import NVIDIA_GPUS
from dpctl.sources.files import Files, names_if_readable
from dpctl.sources.host import Host
from dpctl.sources.pci import host_device, pci_function

EXCLUDED_IN_DRIVER = "the driver is told to exclude it"
_CAPABILITIES = "/proc/driver/nvidia/capabilities"
_UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Prints an empty line after each file that it has tried.
_TRY_EACH_FILE = 'for file; do read -r line < "$file"; echo; done'


def try_driver_in_child(host: Host) -> None:
    """Has a child process read the files for which NVIDIA's driver takes its lock, and waits for it.

    A reader may wait for that lock uninterruptibly, and a process with such a thread cannot exit. A child can be
    left behind.
    """
    paths = [f"{NVIDIA_GPUS}/{address}/information" for address in names_if_readable(host, NVIDIA_GPUS) or ()]
    if not paths:
        return
    with contextlib.suppress(OSError):
        for path in paths:
            with Watched(path, host.root):
                pass  # this ends the work if an earlier child still waits for that file
        command = ["/bin/sh", "-c", _TRY_EACH_FILE, "sh", *map(host.local, paths)]
        nothing = subprocess.DEVNULL
        with subprocess.Popen(command, bufsize=0, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing) as child:
            assert child.stdout is not None
            for path in paths:
                with Watched(path, host.root, on_giving_up=child.kill):
                    child.stdout.read(1)


def nvidia_gpu(files: Files, address: str) -> HostDevice:
    text = files.text(f"{NVIDIA_GPUS}/{address}/information") or ""
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
    uuid, minor_text = facts.get("GPU UUID", ""), facts.get("Device Minor", "")
    gpu = host_device(files, pci_function(files, address.lower(), model=facts.get("Model") or None))
    gpu = replace(gpu, kind=Kind.GPU, in_driver=True)
    # The driver prints question marks for a GPU that it has not initialised, or has lost.
    if _UUID.fullmatch(uuid):
        gpu = replace(gpu, id=uuid)
    if "Yes" in (facts.get("GPU Excluded"), facts.get("Blacklisted")):
        gpu = replace(gpu, excluded_because=EXCLUDED_IN_DRIVER)
    if minor_text.isdecimal() and len(minor_text) < 10:
        minor = int(minor_text)
        nodes = (f"/dev/nvidia{minor}", *gpu.device_nodes)
        gpu = replace(gpu, minor=minor, device_nodes=nodes, mig_instances=_compute_instances(files, minor))
    return gpu


def _compute_instances(files: Files, minor: int) -> int | None:
    """The plugin advertises these, and not the GPU instances that hold them. None if they cannot be seen."""
    folder = f"{_CAPABILITIES}/gpu{minor}/mig"
    names = names_if_readable(files, folder) if names_if_readable(files, _CAPABILITIES) else None
    if names is None:
        return None
    count = 0
    for gpu_instance in (name for name in names if name.startswith("gi")):
        if (inside := names_if_readable(files, f"{folder}/{gpu_instance}")) is None:
            return None
        count += sum(name.startswith("ci") for name in inside)
    return count
