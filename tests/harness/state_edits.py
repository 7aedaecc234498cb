"""Ways to damage state files. Each edit takes a file's bytes and returns the new ones."""

import json

from dpctl import read_state_files


def edited(change):
    """`change(document)` works on the parsed JSON; the checksum stays as it was."""

    def edit(data: bytes) -> bytes:
        document = json.loads(data)
        change(document)
        return json.dumps(document, separators=(",", ":")).encode()

    return edit


def signed(change):
    """The same, with a checksum to match."""

    def edit(data: bytes) -> bytes:
        data = edited(change)(data)
        computed = read_state_files(data)[0].contents.checksum.computed
        return edited(lambda d: d.update({"Checksum" if "Checksum" in d else "checksum": computed}))(data)

    return edit


def as_lists(document: dict) -> None:
    for entry in document["Data"]["PodDeviceEntries"]:
        entry["DeviceIDs"] = list(dict.fromkeys(id_ for ids in entry["DeviceIDs"].values() for id_ in ids))


def first(mapping: dict):
    return next(iter(mapping.values()))


def cut(data: bytes) -> bytes:
    return data[: len(data) * 2 // 3]


def pretty(data: bytes) -> bytes:
    return json.dumps(json.loads(data), indent=2, sort_keys=True).replace("\n", "\r\n").encode() + b"\r\n"


off_by_one = edited(lambda d: d.update({key: d[key] + 1 for key in d if key.lower() == "checksum"}))
