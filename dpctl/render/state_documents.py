"""State files as JSON."""

from collections.abc import Callable
from functools import cache

from dpctl.checkpoint.checksum import Checksum
from dpctl.checkpoint.claims import DraState
from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.devices import DeviceCheckpoint, DeviceEntry
from dpctl.checkpoint.files import StateFile
from dpctl.checkpoint.memory import MemoryState, NodeMemory
from dpctl.model.ordering import natural
from dpctl.render import documents
from dpctl.render.documents import Json
from dpctl.render.state_files import STRANGER, Pods, sorted_entries


def file_document(file: StateFile, pods: Pods) -> Json:
    order = cache(natural)  # a held ID is sorted again among the registered ones
    contents = file.contents
    head = {"path": file.path, "line": file.line, "type": contents.type, "checksum": checksum(contents.checksum)}
    match contents:
        case DeviceCheckpoint():
            registered = contents.registered
            return head | {
                "format": contents.generation,
                "entries": [_device_entry(entry, pods, order) for entry in sorted_entries(contents, pods)],
                "registeredDevices": {
                    name: sorted(registered[name], key=order) for name in sorted(registered, key=natural)
                },
            }
        case CpuState():
            return head | {
                "format": contents.version and f"v{contents.version}",
                "policy": contents.policy,
                "sharedCPUs": sorted(contents.shared),
                "entries": [
                    {**pod(e.pod_uid, pods), "container": e.container, "cpus": sorted(e.cpus)} for e in contents.entries
                ],
            }
        case MemoryState():
            entries = [
                {
                    **pod(entry.pod_uid, pods),
                    "container": entry.container,
                    "blocks": [{"type": block.type, "size": block.size, "numa": block.numa} for block in entry.blocks],
                }
                for entry in contents.entries
            ]
            nodes = [_memory_node(*node) for node in contents.nodes.items()]
            return head | {
                "format": f"v{contents.version}",
                "policy": contents.policy,
                "numaNodes": nodes,
                "entries": entries,
            }
        case DraState():
            claims = [
                {"claimUID": e.uid, **documents.claim(e.claim), "pods": [pod(uid, pods) for uid in e.pod_uids]}
                for e in contents.entries
            ]
            return head | {"format": "alpha" if contents.data is None else "v1", "entries": claims}


def checksum(value: Checksum) -> Json:
    return {"stored": value.stored, "computed": value.computed, "valid": value.valid}


def pod(uid: str | None, pods: Pods) -> Json:
    known = pods.get(uid or "", STRANGER)
    departed = None if known.active is None else not known.active
    return {"podUID": uid or None, "namespace": known.namespace, "pod": known.name, "departed": departed}


def _device_entry(entry: DeviceEntry, pods: Pods, order: Callable[[str], str]) -> Json:
    ids = sorted(entry.devices, key=order)
    return {
        **pod(entry.pod_uid, pods),
        "container": entry.container,
        "resource": entry.resource,
        "deviceIDs": ids,
        "numa": {device_id: entry.devices[device_id] for device_id in ids},
        "response": documents.response(entry.response),
        "responseError": entry.response_error,
    }


def _memory_node(number: int, node: NodeMemory) -> Json:
    memory = [{"type": kind, **table.by_key()} for kind, table in sorted(node.tables.items())]
    return {"id": number, "assignments": node.assignments, "cells": node.cells, "memory": memory}
