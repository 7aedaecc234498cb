"""Redacts a state file by replacing text, so that whatever else is odd about the file stays.

Saved responses and claims' names are rewritten. Any other word stays only if it belongs to the format, or to a value
that was understood and is public: behind a damaged key, or in a cut file, anything could stand.
"""

import base64
import json
import re
from collections.abc import Iterator

from dpctl.checkpoint.checksum import Checksum
from dpctl.checkpoint.claims import DraState
from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.devices import DeviceCheckpoint
from dpctl.checkpoint.files import Contents, StateFile, read_state_files
from dpctl.checkpoint.memory import MemoryState
from dpctl.errors import DpctlError
from dpctl.reading.aliases import Aliases
from dpctl.rpc.responses import with_values_replaced
from dpctl.text.decoding import decode_text

_RESPONSE = re.compile(r'("AllocResp"\s*:\s*)("(?:[^"\\]|\\.)*")', re.IGNORECASE)
# In a DRA file these stand inside a string, with their quotes escaped.
_CLAIM_NAME = re.compile(r'("(ClaimName|Namespace)\\?"\s*:\s*\\?")([^"\\]*)', re.IGNORECASE)
_CHECKSUM = re.compile(r'("Checksum"\s*:\s*)[0-9]+', re.IGNORECASE)
_DATA_CHECKSUM = re.compile(r'("dataChecksum"\s*:\s*)[0-9]+', re.IGNORECASE)
# An escape, which must stay whole for the JSON to parse, or a word.
_TOKEN = re.compile(r"\\u[0-9a-fA-F]{4}|\\[bfnrt]|(?P<word>[\w+-]+)")
_ALWAYS_KEPT = re.compile(r"-?[0-9]+(?:-[0-9]+)?|hugepages-[0-9]+[KMG]i")
_FORMAT_WORDS = """
    true false null data checksum datachecksum version v1 kind apiversion checkpoint dra kubelet k8s io dracheckpoint
    poddeviceentries registereddevices poduid containername resourcename deviceids allocresp
    policyname none static defaultcpuset entries podentries cpuset
    machinestate numberofassignments memorymap memory total systemreserved allocatable reserved free cells
    numaaffinity type size memoryblocks
    claiminfostatelist claimuid claimname namespace classname poduids driverstate drivername devices poolname
    devicename shareid requestnames cdideviceids cdidevices resourcehandles
"""


def redact_state_file(data: bytes, name: str, aliases: Aliases) -> bytes:
    text, before = decode_text(data), _sole_file(data, name)
    public: list[str] = []

    def rename(match: re.Match[str]) -> str:
        public.append(aliases.of("claim" if match[2].lower() == "claimname" else "namespace", match[3]))
        return match[1] + public[-1]

    def blank_values(match: re.Match[str]) -> str:
        public.append(_redacted_response(match[2], aliases))
        return f'{match[1]}"{public[-1]}"'

    if before is None:
        changed = _with_other_words_blanked(text, public)
    else:
        # A terminal may have broken the line anywhere, even inside a key.
        changed = text if before.plain else text.replace("\n", "")
        changed = _RESPONSE.sub(blank_values, _CLAIM_NAME.sub(rename, changed))
        changed = _with_other_words_blanked(changed, [*public, *_public_values(before.contents)])
        if after := _sole_file(changed.encode(errors="replace"), name):
            changed = _signed_alike(changed, before, after)
    if before and before.plain and changed == text:
        return data
    # A byte order mark keeps a file that the kubelet could not read unreadable to it.
    return changed.encode("utf-8-sig" if before and not before.plain else "utf-8", errors="replace")


def _public_values(contents: Contents) -> Iterator[str]:
    """UIDs, and the names of containers, resources, drivers and devices."""
    if isinstance(contents, DraState):
        for claim in contents.entries:
            yield from (claim.uid, claim.claim.class_name or "", *claim.pod_uids)
            for device in claim.claim.devices:
                yield from (device.driver or "", device.pool or "", device.device or "", device.share_id or "")
                yield from device.cdi_devices
        return
    for entry in contents.entries:
        yield from (entry.pod_uid, entry.container or "")
    if isinstance(contents, CpuState | MemoryState) and contents.top_level:
        yield from _public_values(contents.top_level)
    if isinstance(contents, DeviceCheckpoint):
        for grant in contents.entries:
            yield from (grant.resource, *grant.device_ids)
        for resource, ids in contents.registered.items():
            yield from (resource, *ids)


def _with_other_words_blanked(text: str, public: list[str]) -> str:
    """Each keeps its length, so that an error stays at its line and column."""
    kept = {word for value in public for word in re.findall(r"[\w+-]+", value)}
    format_words = set(_FORMAT_WORDS.split())

    def blank(match: re.Match[str]) -> str:
        word = match["word"]
        if word is None or word in kept or word.lower() in format_words or _ALWAYS_KEPT.fullmatch(word):
            return match[0]
        return "x" * len(word)

    return _TOKEN.sub(blank, text)


def _sole_file(data: bytes, path: str) -> StateFile | None:
    try:
        first, *others = read_state_files(data, path)
    except DpctlError:
        return None
    return None if others else first


def _redacted_response(quoted: str, aliases: Aliases) -> str:
    try:
        data = with_values_replaced(base64.b64decode(json.loads(quoted, strict=False)), aliases.of_variable)
    except ValueError:
        data = b"\xff"  # no protobuf either
    return base64.b64encode(data).decode()


def _signed_alike(text: str, before: StateFile, after: StateFile) -> str:
    """A valid checksum stays valid, and a wrong one wrong."""
    old, new = before.contents, after.contents
    if isinstance(old, CpuState | MemoryState) and isinstance(new, CpuState | MemoryState) and old.data:
        text = _with_checksum_moved(text, _CHECKSUM, old.outer_checksum, new.outer_checksum)
        return _with_checksum_moved(text, _DATA_CHECKSUM, old.checksum, new.checksum)
    return _with_checksum_moved(text, _CHECKSUM, old.checksum, new.checksum)


def _with_checksum_moved(text: str, key: re.Pattern[str], was: Checksum, now: Checksum) -> str:
    if was.stored is None or was.computed is None or now.computed in (None, was.computed):
        return text
    checksum = (now.computed or 0) ^ was.computed ^ was.stored
    return key.sub(lambda match: f"{match[1]}{checksum}", text)
