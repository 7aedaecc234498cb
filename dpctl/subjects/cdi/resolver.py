"""How CDI names are looked up on this node: in which folders, by what, and up to which version."""

import posixpath
import re

from dpctl.capture import Capture
from dpctl.model.host import CDI_FOLDERS, Resolver
from dpctl.model.runtime import Runtime
from dpctl.subjects.nvidia.toolkit import toolkits_in_use
from dpctl.subjects.plugins.sources import SOCKETS
from dpctl.subjects.runtime.sources import RUNTIME
from dpctl.vendors.known import VENDORS

# The first and the last release of containerd that is known to take specs up to a version, and no newer.
_LIMITS = (
    ((1, 7, 0), (1, 7, 11), "0.5.0"),
    ((1, 7, 12), (1, 7, 15), "0.6.0"),
    ((1, 7, 16), (1, 7, 26), "0.7.0"),
    ((1, 7, 27), (1, 7, 34), "0.8.0"),
    ((2, 0, 0), (2, 0, 4), "0.8.0"),
    ((2, 0, 5), (2, 0, 11), "1.0.0"),
    ((2, 1, 0), (2, 1, 9), "1.0.0"),
    ((2, 2, 0), (2, 2, 0), "1.0.0"),
)
# In seconds, how long before its socket a plugin may write its spec.
_PLUGINS_START = 120


def resolver_of(capture: Capture) -> Resolver:
    runtime = capture[RUNTIME].value
    toolkits = [each for each in toolkits_in_use(capture).values() if each.mode == "cdi"]
    folders = [
        *((runtime and runtime.cdi_folders) or CDI_FOLDERS),
        *(path for each in toolkits for path in each.cdi_folders),
    ]
    # A pod has that folder under one of its two names.
    known = (re.sub("^/run/cdi$", CDI_FOLDERS[-1], posixpath.normpath(each)) for each in folders)
    return Resolver(
        tuple(dict.fromkeys(known)),
        _limit(runtime) if runtime else None,
        frozenset(each.cdi_kind for each in toolkits),
        _plugins_specs(capture),
        capture.redacted,
    )


def _limit(runtime: Runtime) -> tuple[str, str] | None:
    number = re.match(r"v?([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3})", runtime.version)
    if runtime.name != "containerd" or number is None:
        return None
    release = tuple(map(int, number.groups()))
    newest = next((version for first, last, version in _LIMITS if first <= release <= last), None)
    # Debian builds it with its own copy of the library, which can be newer.
    if newest and re.search("[~+]ds", runtime.version):
        newest = "1.0.0"
    return (runtime.label, newest) if newest else None


def _plugins_specs(capture: Capture) -> dict[str, float]:
    found = {}
    for vendor in VENDORS:
        if vendor.stack and vendor.stack.plugins_spec:
            pattern = vendor.families[0].socket or ""
            own = (
                each for each in capture[SOCKETS].value or () if re.fullmatch(pattern, posixpath.basename(each.socket))
            )
            if starts := [each.created for each in own if each.answers and each.created]:
                found[vendor.stack.plugins_spec] = min(starts) - _PLUGINS_START
    return found
