"""How far a pod has got, by the runtime's account and the kubelet's."""

from dpctl.capture import Capture
from dpctl.model.runtime import RuntimeContainer, RuntimePod
from dpctl.subjects.kubelet.sources import POD_RESOURCES


def main_containers(capture: Capture, pod: RuntimePod) -> list[str]:
    """The kubelet lists no init container, and the runtime does not tell one from another."""
    listed = (
        each for each in capture[POD_RESOURCES].value or () if (each.namespace, each.name) == (pod.namespace, pod.name)
    )
    return [container.name for each in listed for container in each.containers]


def init_container_at_work(capture: Capture, pod: RuntimePod) -> RuntimeContainer | None:
    """The one for which its other containers wait."""
    main = main_containers(capture, pod)
    others = [each for each in pod.containers if each.name not in main and (each.is_running or each.failure)]
    has_begun = any(each.has_run for each in pod.containers if each.name in main)
    return max(others, key=lambda each: each.created or 0, default=None) if main and not has_begun else None


def is_held_up(capture: Capture, pod: RuntimePod) -> bool:
    """Whether a container of it has yet to run, or has failed."""
    main = [pod.container(name) for name in main_containers(capture, pod)]
    return any(each.failure or each.refusals for each in pod.containers) or not all(
        each and each.has_run for each in main
    )
