"""This very dpctl with its dependencies, as one zip of sources for a pod that has only Python."""

import functools
import io
import re
import zipfile
from collections.abc import Iterator
from importlib import metadata, resources
from importlib.resources.abc import Traversable

from dpctl.errors import NotFound

_DISTRIBUTION = "kube-dpctl"
# rich needs them only for Markdown and for source code, and they would double what is sent.
_UNUSED = ("pygments", "markdown-it-py")


@functools.cache
def packed_program() -> bytes:
    """Without bytecode and compiled modules, as the pod may have another Python and another processor."""
    own = resources.files("dpctl")
    files = {"__main__.py": (own / "__main__.py").read_bytes(), **dict(_sources_in(own, "dpctl"))}
    for distribution in _dependencies():
        files |= {str(each): each.read_binary() for each in distribution.files or () if _is_needed(str(each))}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def _sources_in(folder: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _sources_in(entry, f"{path}/{entry.name}")
        elif entry.name.endswith(".py"):
            yield f"{path}/{entry.name}", entry.read_bytes()


def _is_needed(path: str) -> bool:
    """Some packages read their own version from their metadata."""
    return not path.startswith("..") and path.endswith((".py", ".dist-info/METADATA"))


def _dependencies() -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    pending = [_DISTRIBUTION]
    while pending:
        name, _, marker = pending.pop().partition(";")
        name = re.split(r"[^\w.-]", name)[0].lower()
        if name in found or name in _UNUSED or "extra" in marker:
            continue
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            if marker:  # for another system, or another Python
                continue
            raise NotFound(f"dpctl cannot send itself, as {name} is not installed", "Install dpctl with pip.") from None
        pending += found[name].requires or ()
    return [each for name, each in found.items() if name != _DISTRIBUTION]
