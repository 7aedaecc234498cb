"""The kernel log. A snapshot keeps the faults that were parsed, and no other line."""

from dataclasses import replace
from functools import partial

from dpctl.capture import Capture, Reading
from dpctl.model.coverage import REDACTED, Omission
from dpctl.model.faults import EarlierLogs, KernelLog, LoggedFault
from dpctl.reading.aliases import Aliases
from dpctl.reading.source import Look, Source, as_value
from dpctl.subjects.kernel_log.outlived import may_be_outlived, with_outlived_faults
from dpctl.subjects.kernel_log.read.log import read_kernel_log, with_buses_below

# In seconds since 1970. No date can be made of a time far beyond it.
_END_OF_TIME = 1e11


async def _read(look: Look) -> Reading[KernelLog]:
    is_left_out = Omission.KERNEL_LOG in look.settings.left_out
    log = await look.in_thread(lambda: with_buses_below(look.host, read_kernel_log(look.host, is_left_out=is_left_out)))
    return Reading(await _with_proofs(look, log))


async def _with_proofs(look: Look, log: KernelLog) -> KernelLog:
    if not any(may_be_outlived(each, log) for each in log.faults):
        return log
    from dpctl.subjects.containers.sources import DEVICE_USE

    # Rare, and so no source that this one always comes after.
    return with_outlived_faults(log, await look.node.read([DEVICE_USE]))


def _replay(log: KernelLog, _: Capture) -> Reading[KernelLog]:
    of_faults = (each for fault in log.faults for each in (fault.time, fault.last_time))
    for seconds in (log.read_at, log.booted, log.begins, *of_faults):
        if not 0 <= seconds < _END_OF_TIME:
            raise ValueError(f"{seconds} is no time")
    return Reading(log)


def _redact(log: KernelLog, _: Aliases) -> KernelLog:
    panic = log.panic and REDACTED
    return replace(log, faults=tuple(map(_redacted_fault, log.faults)), serials={}, panic=panic)


def _redacted_fault(fault: LoggedFault) -> LoggedFault:
    """The name of a process can tell what a pod runs, and any of the kernel's lines can have one."""
    return replace(fault, process=None, lines=(), reason=REDACTED if fault.reason in fault.lines else fault.reason)


KERNEL_LOG = Source("kernel-log", _read, form=as_value(KernelLog)._replace(replay=_replay), redact=_redact)


# In seconds: how far back `doctor` looks, and `events` unless it is told otherwise.
USUAL_SPAN = 7 * 86400


async def _read_earlier(span: float, look: Look) -> Reading[EarlierLogs]:
    from dpctl.subjects.kernel_log.read.earlier import read_earlier_logs

    log = look.capture[KERNEL_LOG].required()
    earlier = await look.in_thread(lambda: read_earlier_logs(look.host, log, span, look.timeout))
    if not earlier.overwritten:
        return Reading(earlier)
    lost = await _with_proofs(look, replace(log, faults=(*earlier.overwritten, *log.faults)))
    return Reading(replace(earlier, overwritten=lost.faults[: len(earlier.overwritten)]))


def _replay_earlier(earlier: EarlierLogs, capture: Capture) -> Reading[EarlierLogs]:
    for log in (*earlier.boots, KernelLog(0, 0, earlier.begins or 0, earlier.overwritten)):
        _replay(log, capture)
    return Reading(earlier)


def _redact_earlier(earlier: EarlierLogs, aliases: Aliases) -> EarlierLogs:
    boots = tuple(_redact(each, aliases) for each in earlier.boots)
    return replace(earlier, boots=boots, overwritten=tuple(map(_redacted_fault, earlier.overwritten)))


def earlier_logs_of(span: float) -> Source[EarlierLogs]:
    return Source(
        "earlier-logs",
        partial(_read_earlier, span),
        form=as_value(EarlierLogs)._replace(replay=_replay_earlier),
        redact=_redact_earlier,
        after=[KERNEL_LOG],
        timeout=15,  # a journal of gigabytes on a cold disk
        steady=True,
        rest=600,
    )


EARLIER_LOGS = earlier_logs_of(USUAL_SPAN)
