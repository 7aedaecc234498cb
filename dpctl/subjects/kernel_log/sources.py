"""The kernel log. A snapshot keeps the faults that were parsed, and none of the log's own lines."""

from dataclasses import replace

from dpctl.capture import Capture, Reading
from dpctl.model.coverage import Omission
from dpctl.model.faults import KernelLog
from dpctl.reading.aliases import Aliases
from dpctl.reading.source import Look, Source, as_value
from dpctl.subjects.kernel_log.outlived import may_be_outlived, with_outlived_faults
from dpctl.subjects.kernel_log.read.log import read_kernel_log

# In seconds since 1970. No date can be made of a time far beyond it.
_END_OF_TIME = 1e11


async def _read(look: Look) -> Reading[KernelLog]:
    is_left_out = Omission.KERNEL_LOG in look.settings.left_out
    log = await look.in_thread(lambda: read_kernel_log(look.host, is_left_out=is_left_out))
    if not any(may_be_outlived(each, log) for each in log.faults):
        return Reading(log)
    from dpctl.subjects.containers.sources import DEVICE_USE

    # Rare, and so no source that this one always comes after.
    return Reading(with_outlived_faults(log, await look.node.read([DEVICE_USE])))


def _replay(log: KernelLog, _: Capture) -> Reading[KernelLog]:
    of_faults = (each for fault in log.faults for each in (fault.time, fault.last_time))
    for seconds in (log.read_at, log.booted, log.begins, *of_faults):
        if not 0 <= seconds < _END_OF_TIME:
            raise ValueError(f"{seconds} is no time")
    return Reading(log)


def _redact(log: KernelLog, _: Aliases) -> KernelLog:
    """The name of a process can tell what a pod runs."""
    return replace(log, faults=tuple(replace(each, process=None) for each in log.faults))


KERNEL_LOG = Source("kernel-log", _read, form=as_value(KernelLog)._replace(replay=_replay), redact=_redact)
