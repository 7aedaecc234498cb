"""What `list --exit-code` must know beyond its rows, since no row would pass for an all-clear."""

from collections.abc import Sequence
from difflib import get_close_matches

from dpctl.capture import Capture
from dpctl.errors import DpctlError, NotFound, Unresponsive
from dpctl.model.devices import Holder, Resource
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.node.selection import Selection, has_gpus
from dpctl.subjects.kubelet.sources import KUBELET_STATUS, POD_FOLDERS, POD_LOGS, POD_RESOURCES


def has_unlisted_match(selection: Selection, state: NodeState, resources: Sequence[Resource]) -> bool:
    """An idle unhealthy device that only the Node object counts, or a process that has only a driver's own files."""
    if selection.namespace or selection.pod:
        return False
    if selection.unhealthy:
        return not selection.busy and any(map(state.hidden_unhealthy, resources))
    if not (selection.busy and state.use and state.use.on_driver):
        return False
    return selection.resource is None or any(has_gpus(each, state.hardware) for each in resources)


def unknown_holder(selection: Selection, capture: Capture) -> NotFound | None:
    """For a pod or a namespace that the node does not have, and that would pass for one which holds nothing."""
    if not (selection.namespace or selection.pod) or capture[POD_RESOURCES].value is None:
        return None
    pods = [Holder(each.namespace, each.name, None, "") for each in capture[POD_RESOURCES].value or ()]
    pods += [Holder(each.namespace, each.name, uid, "") for uid, each in (capture[POD_LOGS].value or {}).items()]
    pods += [Holder(None, None, uid, "") for uid in capture[POD_FOLDERS].value or ()]
    if any(map(selection.wants_holder, pods)):
        return None
    if selection.pod:
        wanted = f"pod {selection.pod}{f' in {selection.namespace}' if selection.namespace else ''}"
        nearest = get_close_matches(selection.pod.rpartition("/")[2], {each.pod or "" for each in pods}, 1)
        nearest = [each.pod_label for each in pods if each.pod in nearest]
    else:
        wanted = f"pod in the namespace {selection.namespace}"
        nearest = get_close_matches(selection.namespace or "", {each.namespace or "" for each in pods}, 1)
    next_step = f"Did you mean {nearest[0]}?" if nearest else "Check the name with `kubectl get pods -A -o wide`."
    return NotFound(f"this node has no {wanted}", next_step)


def unchecked_for(selection: Selection, state: NodeState, resources: Sequence[Resource]) -> Sequence[DpctlError]:
    """Health rests on every check that marks devices and on the plugins, and all else on the kubelet's answers."""
    if selection.unhealthy:
        silent = [name for each in state.unanswering(resources) for name in each.resources]
        stale = (Unresponsive(f"nothing tells the health of {each} now", "See `dpctl doctor`.") for each in silent)
        return [*state.coverage.failures, *stale]
    if state.kubelet.state is KubeletState.ABSENT:
        return []
    return list(filter(None, [state.error(KUBELET_STATUS.name) or state.error(POD_RESOURCES.name)]))
