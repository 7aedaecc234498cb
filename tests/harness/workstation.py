"""dpctl on a machine that says it is a Mac, and whose Python lacks all that only Linux has."""

import sys

from tests.harness.running import Dpctl

_AS_ON_A_MAC = """
import asyncio, errno, fcntl, os, select, signal, socket, sys, time
absent = {
    os: "O_PATH O_TMPFILE O_NOATIME memfd_create getxattr setxattr listxattr pidfd_open sched_getaffinity setns pipe2 "
    "splice eventfd fdatasync posix_fadvise getresuid",
    fcntl: "F_GETPIPE_SZ F_SETPIPE_SZ",
    socket: "AF_NETLINK SO_PEERCRED SOCK_NONBLOCK SOCK_CLOEXEC",
    signal: "pidfd_send_signal",
    time: "CLOCK_BOOTTIME",
}
for module, names in absent.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(asyncinotify=None, ctypes=None)
sys.platform = "darwin"

def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys", "/var/l")):
        os.write(2, f"Traceback: a Mac has no {arguments[0]}".encode())

sys.addaudithook(refuse)
from dpctl.cli.entry import main
main()
"""


def on_a_mac(**env) -> Dpctl:
    variables = [f"{name}={value}" for name, value in env.items()]
    return Dpctl(lambda _, *words: ["env", *variables, sys.executable, "-c", _AS_ON_A_MAC, *words])
