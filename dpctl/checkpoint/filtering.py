"""Keeps the entries of a state file that concern one pod, resource or device."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

from dpctl.checkpoint.claims import DraState
from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.devices import DeviceCheckpoint
from dpctl.checkpoint.files import Contents
from dpctl.checkpoint.memory import MemoryState
from dpctl.model.devices import resource_matches
from dpctl.model.frozen import frozen


@frozen
class EntryFilter:
    pod_uids: Collection[str] | None = None
    # For CPUs "cpu", for memory its type, for a claim its driver.
    resource: str | None = None
    # The IDs, or names in a claim, of which any will do.
    devices: frozenset[str] | None = None

    def apply(self, contents: Contents) -> Contents:
        match contents:
            case DeviceCheckpoint():
                entries = (e for e in contents.entries if self._wants([e.pod_uid], [e.resource], e.device_ids))
                registered = {
                    name: ids if self.devices is None else tuple(each for each in ids if each in self.devices)
                    for name, ids in contents.registered.items()
                    if self._wants([], [name], ids)
                }
                return replace(contents, entries=tuple(entries), registered=registered)
            case CpuState():
                return replace(
                    contents, entries=tuple(e for e in contents.entries if self._wants([e.pod_uid], ["cpu"]))
                )
            case MemoryState():
                narrowed = (
                    replace(entry, blocks=tuple(b for b in entry.blocks if self._wants([entry.pod_uid], [b.type])))
                    for entry in contents.entries
                )
                return replace(contents, entries=tuple(entry for entry in narrowed if entry.blocks))
            case DraState():
                claims = (
                    e
                    for e in contents.entries
                    if self._wants(e.pod_uids, [d.driver for d in e.claim.devices], [d.device for d in e.claim.devices])
                )
                return replace(contents, entries=tuple(claims))

    def _wants(
        self, uids: Collection[str], resources: Collection[str | None], devices: Collection[str | None] = ()
    ) -> bool:
        return (
            (self.pod_uids is None or any(uid in self.pod_uids for uid in uids))
            and (self.resource is None or any(resource_matches(name, self.resource) for name in resources))
            and (self.devices is None or not self.devices.isdisjoint(devices))
        )


def device_names_in(contents: Contents) -> set[str]:
    if isinstance(contents, DeviceCheckpoint):
        return {*chain(*contents.registered.values()), *chain(*(each.device_ids for each in contents.entries))}
    if isinstance(contents, DraState):
        return {device.device for entry in contents.entries for device in entry.claim.devices if device.device}
    return set()
