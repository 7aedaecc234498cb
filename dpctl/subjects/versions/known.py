"""The versions of a node's software, from the node and from its Node object."""

import re

from dpctl.capture import Capture
from dpctl.model.api import ApiKind, at
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kubelet.sources import KUBELET_VERSION
from dpctl.subjects.versions.sources import VERSIONS


def versions_of(capture: Capture) -> dict[str, str]:
    """A pod can ask neither the runtime nor, on some nodes, the kubelet."""
    reported = {}
    for node in api_objects(capture).of(ApiKind.NODES) or ():
        reported["runtime"] = at(node, "status.nodeInfo.containerRuntimeVersion", "").replace("://", " ")
        reported["kernel"] = at(node, "status.nodeInfo.kernelVersion", "")
    versions = {"kubelet": str(capture[KUBELET_VERSION].value or ""), **reported, **(capture[VERSIONS].value or {})}
    # The Node object leaves out a packager's suffix, as in 1.6.20~ds1, and the two must compare equal.
    if "runtime" in versions:
        versions["runtime"] = re.sub(r"~[\w.+-]*", "", versions["runtime"])
    return {name: text for name, text in versions.items() if text}
