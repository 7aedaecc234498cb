"""The container runtime's sources."""

from dataclasses import replace

from dpctl.capture import Capture, Reading
from dpctl.errors import Unresponsive
from dpctl.model.host import Inventory
from dpctl.model.runtime import HandlerFiles, Runtime, RuntimeContainer, RuntimePod
from dpctl.reading.aliases import Aliases
from dpctl.reading.host import Host
from dpctl.reading.source import Look, Source, as_value, from_host, public
from dpctl.subjects.kubelet.sources import KUBELET_CONFIG
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.vendors.known import public_words, stacks_of


async def _read_runtime(look: Look) -> Reading[Runtime]:
    from dpctl.subjects.runtime.read.ask import read_runtime

    return Reading(await read_runtime(look))


async def _read_pods(look: Look) -> Reading[tuple[RuntimePod, ...]]:
    from dpctl.subjects.runtime.read.ask import read_runtime_pods

    if isinstance(look.earlier[RUNTIME_PODS].error, Unresponsive):
        return look.earlier[RUNTIME_PODS]
    return Reading(await read_runtime_pods(look, look.capture[RUNTIME].required()))


def _read_handler_files(host: Host, capture: Capture) -> HandlerFiles:
    from dpctl.subjects.runtime.read.files import read_handler_files

    stacks = stacks_of((capture[HOST_DEVICES].value or Inventory()).devices)
    wanted = [each.runtime for each in stacks.values() if each.runtime]
    return read_handler_files(host, capture[RUNTIME].required(), wanted)


def _redact_pods(pods: tuple[RuntimePod, ...], aliases: Aliases) -> tuple[RuntimePod, ...]:
    return tuple(
        replace(
            pod,
            namespace=aliases.of("namespace", pod.namespace),
            name=aliases.of("pod", pod.name),
            containers=tuple(map(_with_public_words, pod.containers)),
        )
        for pod in pods
    )


def _with_public_words(container: RuntimeContainer) -> RuntimeContainer:
    end = container.last_exit
    if end is None or end.start_error is None:
        return container
    return replace(container, last_exit=replace(end, start_error=public_words(end.start_error)))


RUNTIME = Source("runtime", _read_runtime, form=as_value(Runtime), after=[KUBELET_CONFIG], steady=True, redact=public)
RUNTIME_PODS: Source[tuple[RuntimePod, ...]] = Source(
    "runtime-pods", _read_pods, form=as_value(tuple[RuntimePod, ...]), after=[RUNTIME], redact=_redact_pods
)
HANDLER_FILES = from_host(
    "handler-files", _read_handler_files, HandlerFiles, after=[RUNTIME, HOST_DEVICES], steady=True, redact=public
)
