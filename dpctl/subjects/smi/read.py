"""Runs nvidia-smi: one detached child at a time, with a deadline, and on no GPU that has a logged hardware fault."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import time
from typing import NamedTuple

from dpctl.errors import NotFound, Refused, file_error
from dpctl.model.faults import Gravity, KernelLog
from dpctl.model.host import Inventory
from dpctl.reading.host import Host
from dpctl.reading.programs import in_host_root
from dpctl.subjects.drivers.read import libraries_in
from dpctl.subjects.smi.readings import instances_in, report_of
from dpctl.subjects.smi.values import SmiReport
from dpctl.vendors.nvidia import NVIDIA
from dpctl.vendors.nvidia_stack import STACK

_MOST_BYTES = 16 << 20


class _Hung(Exception):
    pass


class _Program(NamedTuple):
    file: str
    # Those that start it.
    words: list[str]
    environment: dict[str, str]


def read_smi(host: Host, inventory: Inventory, log: KernelLog, timeout: float) -> SmiReport:
    # As root it would load a driver that is not loaded.
    gpus = [each for each in inventory.devices if each.listed_by == NVIDIA.pci_id and not each.excluded_because]
    faulted = {each.address for each in log.faults if each.is_open and each.gravity is Gravity.HARDWARE}
    asked = [each.pci.address for each in gpus if each.pci.address not in faulted]
    report = SmiReport(passed_over=tuple(each.pci.address for each in gpus if each.pci.address in faulted))
    if not asked:
        return report
    program = _program(host)
    try:
        text = _run(program, ["-q", "-x", *(["-i", ",".join(asked)] if report.passed_over else [])], timeout)
        report = report_of(text)._replace(passed_over=report.passed_over)
        if any(each.instances for each in gpus) and not (report.passed_over or report.failure):
            report = report._replace(instances=instances_in(_run(program, ["-L"], timeout)))
    except _Hung as hung:
        return report._replace(hang=str(hung))
    except OSError as error:
        raise file_error(program.file, error) from error
    return report


def _program(host: Host) -> _Program:
    """The one in the driver's root, which must match the driver, and the variables that it needs there."""
    environment = {"PATH": os.defpath, "LC_ALL": "C"}
    for root in (*STACK.roots(host), "/"):
        paths = (f"{root.rstrip('/')}/{folder}/nvidia-smi" for folder in ("usr/bin", "bin", "usr/local/bin", "opt/bin"))
        if (path := next(filter(host.stat, paths), None)) is None:
            continue
        library = next(iter(libraries_in(host, root, ["libnvidia-ml.so.1"])), None)
        if words := in_host_root(host, "/usr/bin/env"):
            preload = [f"LD_PRELOAD={library}"] if library and root != "/" else []
            return _Program(host.local(path), [*words, *preload, path], environment)
        if library and (root, host.root) != ("/", "/"):
            environment["LD_PRELOAD"] = host.local(library)
        return _Program(host.local(path), [host.local(path)], environment)
    if found := shutil.which("nvidia-smi"):
        return _Program(found, [found], dict(os.environ))
    raise NotFound("nvidia-smi is neither in the driver's root nor on PATH", "Install it, or leave out --smi.")


def _run(smi: _Program, options: list[str], timeout: float) -> str:
    """The child inherits a lock on its own program, which so lasts even if it cannot be killed."""
    deadline = time.monotonic() + timeout
    with open(smi.file, "rb") as program, open(os.memfd_create("nvidia-smi"), "w+b") as output:
        if os.fstat(program.fileno()).st_uid not in (0, os.geteuid()):
            raise Refused(f"dpctl does not run {smi.file}, which belongs to another user", "Leave out --smi.")
        _take_turn(program.fileno(), deadline)
        child = subprocess.Popen(
            [*smi.words, *options],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=smi.environment,
            pass_fds=[program.fileno()],
            start_new_session=True,
        )
        try:
            child.wait(timeout)
        except subprocess.TimeoutExpired:
            child.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
            raise _Hung(f"it did not return within {timeout:g}s") from None
        fcntl.flock(program, fcntl.LOCK_UN)
        output.seek(0)
        return output.read(_MOST_BYTES).decode(errors="replace")


def _take_turn(program: int, deadline: float) -> None:
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(program, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.1)
    raise _Hung("one that an earlier dpctl started has still not ended")
