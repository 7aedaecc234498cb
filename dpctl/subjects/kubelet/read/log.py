"""The resources that have registered with the running kubelet. Once it has forgotten one, only its log tells."""

import os
import re
import stat
import subprocess

from dpctl.deadlines import Watched
from dpctl.errors import MAX_BYTES, Unreadable, file_error
from dpctl.model.host import Inventory
from dpctl.reading.host import Host
from dpctl.reading.programs import journalctl_for

_REQUEST = "Got registration request from device plugin"
# The text format, the same up to 1.20, and JSON.
_RESOURCE = re.compile(rf'{_REQUEST}.{{0,40}}?(?:resourceName=|resource name |"resourceName":)"([\w./-]{{1,320}})"')


def read_past_resources(host: Host, pid: int | None, inventory: Inventory | None) -> tuple[str, ...]:
    """Only where a device is bound for passthrough. Any other hardware tells by itself which plugin it lacks."""
    if not (inventory and any(each.pci.passed_through and not each.parent for each in inventory.devices)):
        return ()
    if pid is None:
        raise Unreadable("the kubelet's log cannot be found without its process")
    output = f"/proc/{pid}/fd/2"
    try:
        with Watched(output):
            is_file = stat.S_ISREG(os.stat(output).st_mode)
        log = Host().read_end(output, MAX_BYTES) if is_file else _from_journal(host, pid)
    except OSError as error:
        raise file_error("the kubelet's log", error) from error
    return tuple(sorted(set(_RESOURCE.findall(log.decode(errors="replace")))))


def _from_journal(host: Host, pid: int) -> bytes:
    if not host.is_this_machine or (program := journalctl_for(host)) is None:
        raise Unreadable("the kubelet's journal can be read only with the node's journalctl")
    command = [*program, "--boot", "--quiet", "--output=cat", f"--grep={_REQUEST}", f"_PID={pid}"]
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    with child, Watched("the kubelet's journal", on_giving_up=child.kill):
        return child.communicate()[0]
