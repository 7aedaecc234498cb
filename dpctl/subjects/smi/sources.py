"""What nvidia-smi reports."""

from dpctl.capture import Reading
from dpctl.errors import LeftOut, Refused
from dpctl.model.hardware import SERIAL
from dpctl.reading.aliases import Aliases
from dpctl.reading.source import Look, Source, as_value
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.smi.values import SmiReport


async def _read_smi(look: Look) -> Reading[SmiReport]:
    if not look.settings.smi:
        raise LeftOut("only --smi asks nvidia-smi")
    from dpctl.subjects.smi.read import read_smi

    # Without the log, nothing tells which GPUs must be left alone.
    inventory, log = look.capture[HOST_DEVICES].required(), look.capture[KERNEL_LOG].value
    if log is None:
        raise Refused(
            "nvidia-smi is not run without the kernel log, as it can worsen a GPU's fault", "Run dpctl as root."
        )
    return Reading(await look.in_thread(lambda: read_smi(look.host, inventory, log, look.timeout)))


def _without_serials(report: SmiReport, _: Aliases) -> SmiReport:
    gpus = {
        address: {name: text for name, text in own.items() if name != SERIAL} for address, own in report.gpus.items()
    }
    return report._replace(gpus=gpus)


SMI: Source[SmiReport] = Source(
    "smi",
    _read_smi,
    form=as_value(SmiReport),
    redact=_without_serials,
    after=[HOST_DEVICES, KERNEL_LOG],
    timeout=20,  # without persistence mode, it starts every GPU anew
    steady=True,
    rest=300,
)
