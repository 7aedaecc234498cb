"""The places of MIG instances. Nothing is read unless several GPUs are divided."""

from collections.abc import Mapping

from dpctl.capture import Reading
from dpctl.model.host import Inventory
from dpctl.node.live_grants import FOR_GRANTS
from dpctl.reading.source import Look, Source, as_value, public
from dpctl.subjects.mig import keys
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.plugins.sources import DEVICE_LISTS
from dpctl.subjects.smi.sources import SMI


async def _read(look: Look) -> Reading[Mapping[str, str]]:
    divided = [each for each in (look.capture[HOST_DEVICES].value or Inventory()).devices if each.instances]
    if len(divided) < 2:
        return Reading({})
    from dpctl.subjects.mig.read import read_places

    return Reading(await look.in_thread(lambda: read_places(look.host, look.capture, divided)))


MIG_PLACES: Source[Mapping[str, str]] = Source(
    keys.MIG_PLACES.name,
    _read,
    form=as_value(Mapping[str, str]),
    redact=public,
    after=[*FOR_GRANTS, HOST_DEVICES, DEVICE_LISTS, SMI],
)
