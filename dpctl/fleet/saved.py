"""A fleet that was saved: a folder of snapshots, or several files."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpctl.actions.capture import capture
from dpctl.actions.snapshot_files import unanswered_node
from dpctl.errors import DpctlError, InvalidRequest, NotFound, Unresponsive, file_error
from dpctl.fleet.gather import Fleet, NodeSnapshot
from dpctl.model.cluster import NodeObject
from dpctl.model.ordering import natural
from dpctl.model.wording import some
from dpctl.settings import Settings
from dpctl.snapshot.envelope import NoSnapshot
from dpctl.snapshot.saved import contents_of

_SUFFIXES = (".json", ".json.gz")


class SavedFleet(NamedTuple):
    # By name. A node whose Node object was not saved counts as ready.
    nodes: dict[str, NodeObject]
    # By node, its file, or why it has none that can be read.
    files: dict[str, str | DpctlError]
    # The files in a folder that are no snapshots, and were not meant to be.
    others: list[str]

    def file_of(self, node: str) -> str:
        if isinstance(file := self.files[node], DpctlError):
            raise file
        return file

    def as_fleet(self, names: Sequence[str]) -> Fleet:
        """Of the named nodes, or of all."""
        if missing := [name for name in names if name not in self.nodes]:
            raise NotFound(f"there is no snapshot of {some(missing)}", f"There are those of {some(self.nodes)}.")

        async def take(node: NodeObject, *_: object) -> NodeSnapshot:
            return NodeSnapshot(self.file_of(node.name))

        nodes = [self.nodes[name] for name in names or self.nodes]
        return Fleet(nodes, take, [] if names else self.others, "they are no snapshots")


async def find_saved(places: Sequence[str]) -> SavedFleet:
    """Each node goes by the name inside its file."""
    saved, gaps = SavedFleet({}, {}, []), dict[str, DpctlError]()
    for path in dict.fromkeys(each for place in places for each in _files_in(place)):
        if path not in places and (silent := unanswered_node(path)):
            cause = f"it gave no snapshot when {os.path.dirname(path)} was saved"
            gaps[silent] = Unresponsive(cause, "Ask the node itself, with --node in place of --from.")
            continue
        try:
            seen = await capture(Settings(snapshot=path), (), takes_a_log=True)
        except DpctlError as error:
            if isinstance(error, NoSnapshot) and path not in places and not path.endswith(_SUFFIXES):
                saved.others.append(os.path.basename(path))
            else:
                gaps[os.path.basename(path).removesuffix(".gz").removesuffix(".json")] = error
            continue
        name = seen.paths.node_name
        if name in saved.files and contents_of(saved.file_of(name)) != contents_of(path):
            cause = f"{saved.files[name]} and {path} are both of {name}, and differ"
            raise InvalidRequest(cause, "Give one of them; `dpctl diff` compares two.")
        saved.nodes[name], saved.files[name] = seen.node_object or _unknown(name), path
    for name, gap in gaps.items():
        if name in saved.files and not isinstance(gap, Unresponsive):
            name = f"{name}(2)"  # a second file, which may be of any node
        saved.nodes.setdefault(name, _unknown(name))
        saved.files.setdefault(name, gap)
    if not saved.nodes:
        raise NotFound(f"there is no snapshot in {some(places)}", "Save some with `dpctl snapshot FOLDER --all-nodes`.")
    return saved


def _unknown(name: str) -> NodeObject:
    return NodeObject(name, "", True, False, {}, (), {}, {})


def _files_in(place: str) -> Iterator[str]:
    if not os.path.isdir(place):
        yield place
        return
    try:
        names = sorted(os.listdir(place), key=natural)
    except OSError as error:
        raise file_error(place, error) from error
    paths = (os.path.join(place, name) for name in names if not name.startswith("."))
    yield from (path for path in paths if os.path.isfile(path) or os.path.islink(path))
