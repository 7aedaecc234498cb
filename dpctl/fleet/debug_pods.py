"""Starts a debug pod on a node, gives it this dpctl, and removes it, however its use ends."""

import asyncio
import contextlib
import hashlib
import inspect
import json
import logging
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from dpctl.errors import MAX_BYTES, ConnectionLost, DpctlError, Unresponsive
from dpctl.fleet import loader
from dpctl.fleet.daemonset import NAME_LABEL
from dpctl.fleet.debug_pod import (
    DEBUG_NAME,
    FOLDER,
    OVER_SSH,
    WITH_PYTHON,
    DebugPod,
    is_abandoned,
    is_running,
    is_taken_up,
)
from dpctl.fleet.pods import Place, exec_failure
from dpctl.fleet.program import packed_program
from dpctl.model.api import ApiKind, ApiObject, at, name_of
from dpctl.model.cluster import NodeObject
from dpctl.model.wording import shortened
from dpctl.subjects.api.read.kubectl import Kubectl, KubectlFailed
from dpctl.subjects.api.read.lists import get_objects
from dpctl.subjects.api.refusals import advice_on

# In seconds: for a kubelet to take a pod up, and then for the pod to run, which may need a pull.
_TAKEN_UP_BY, START_TIME = 15, 120
_REMOVAL_TIME, _STATUS_LAG = 10, 2
_log = logging.getLogger(__name__)


class DebugPods:
    def __init__(self, kubectl: Kubectl, pod: DebugPod) -> None:
        self._kubectl, self._pod = kubectl, pod
        self._namespace = f"--namespace={pod.namespace}"

    async def prepare(self, node: NodeObject) -> None:
        """Finds out whether pods will be refused, and removes those that killed runs have left."""
        tried = await self._create(_new_name(), node, "--dry-run=server")
        with contextlib.suppress(DpctlError):  # it needs a right that all else does without
            pods = await get_objects(
                self._kubectl, ApiKind.PODS, self._namespace, f"--selector={NAME_LABEL}={DEBUG_NAME}"
            )
            if left := [name_of(each) for each in pods if is_abandoned(each, at(tried, "metadata.creationTimestamp"))]:
                await self._remove(left)

    @contextlib.asynccontextmanager
    async def place_on(self, node: NodeObject) -> AsyncIterator[Place]:
        if node.ready is None:
            raise Unresponsive("its kubelet has stopped reporting, so no pod can start there", OVER_SSH)
        place = Place(self._pod.namespace, _new_name(), ["python3", "-I", FOLDER], FOLDER)
        creating = asyncio.create_task(self._create(place.pod, node))
        try:
            await asyncio.shield(creating)
            await self._wait_for(place.pod)
            await self._deliver(place, node)
            yield place
        finally:
            await _to_its_end(asyncio.create_task(self._undo(creating, place.pod)))

    async def _create(self, name: str, node: NodeObject, *words: str) -> ApiObject:
        manifest = json.dumps(self._pod.manifest(name, node.name)).encode()
        words = ("create", "--filename=-", "--validate=false", "--output=json", *words)
        try:
            reply = await self._kubectl.run(*words, limit=MAX_BYTES, standard_input=manifest, ends_input=True)
        except KubectlFailed as error:
            raise self._pod.refusal(error.cause) from None
        created: ApiObject = json.loads(reply.data)
        return created

    async def _undo(self, creating: "asyncio.Task[ApiObject]", name: str) -> None:
        """A creation that was interrupted, or that seems to have failed, may yet have reached the API server."""
        await asyncio.wait([creating], timeout=_REMOVAL_TIME)
        creating.cancel()
        await asyncio.gather(creating, return_exceptions=True)
        try:
            await self._remove([name])
        except DpctlError as error:
            removal = f"`kubectl delete pod -n {self._pod.namespace} {name}`"
            _log.warning(f"a debug pod may be left, and will end by itself: {error.cause}. Remove it with {removal}.")

    async def _remove(self, names: Sequence[str]) -> None:
        """Without waiting for the kubelet, which may be down."""
        at_once = ("--ignore-not-found", "--wait=false", "--grace-period=0", "--force")
        kubectl = replace(self._kubectl, timeout=_REMOVAL_TIME)
        await kubectl.run("delete", "pods", self._namespace, *at_once, *names, limit=MAX_BYTES)

    async def _wait_for(self, name: str) -> None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(min(0.3 + (time.monotonic() - began) / 8, 2))
            if is_running(pod := await self._unless_failed(name)):
                return
            waited = time.monotonic() - began
            if waited > _TAKEN_UP_BY and not is_taken_up(pod):
                cause = f"its kubelet has not taken up the pod in {_TAKEN_UP_BY}s"
                raise Unresponsive(f"{cause}: it or its runtime is down, or a hung plugin holds it up", OVER_SSH)
            if waited > _TAKEN_UP_BY and (warning := await self._warning_about(name)):
                raise DpctlError(f"the debug pod does not start: {warning}", OVER_SSH)
            if waited > START_TIME:
                raise Unresponsive(
                    f"the debug pod has not started in {START_TIME}s",
                    "If its image was still being pulled, run the command again, or give --image one that the node "
                    "has.",
                )

    async def _unless_failed(self, name: str) -> ApiObject:
        try:
            [pod] = await get_objects(self._kubectl, ApiKind.PODS, self._namespace, name)
        except KubectlFailed as error:
            cause = f"cannot follow the debug pod: {error.cause.replace(name, DEBUG_NAME)}"
            raise DpctlError(cause, advice_on(error.cause) or "Run the command again.") from None
        if failure := self._pod.failure(pod):
            raise failure
        return pod

    async def _warning_about(self, name: str) -> str | None:
        """Only an event tells why a pod has no sandbox."""
        with contextlib.suppress(DpctlError):
            which = f"--field-selector=involvedObject.name={name},type=Warning"
            for event in await get_objects(self._kubectl, ApiKind.EVENTS, self._namespace, which):
                if event.get("reason", "").startswith("Failed"):
                    return shortened(event.get("message", ""), 300)
        return None

    async def _deliver(self, place: Place, node: NodeObject) -> None:
        """Twice if need be, since exec's stream does break."""
        program = packed_program()
        check = [str(len(program)), hashlib.sha256(program).hexdigest()]
        words = place.exec_words("python3", "-Ic", inspect.getsource(loader), "receive", FOLDER, *check)
        damaged = ConnectionLost("dpctl was sent to the pod twice, and did not arrive whole", "Run the command again.")
        for _ in range(2):
            failure: DpctlError = damaged
            try:
                reply = await self._kubectl.run(*words, limit=MAX_BYTES, standard_input=program, ends_input=True)
                if loader.RECEIVED.encode() in reply.data:
                    return
            except Unresponsive as error:
                failure = Unresponsive(f"sending dpctl to the pod got {error.cause}", "Raise --node-timeout.")
            except KubectlFailed as error:
                if old := next((line for line in error.lines if line.startswith(loader.TOO_OLD)), None):
                    cause = f"the image {self._pod.image} has Python {old.removeprefix(loader.TOO_OLD)[:20]}"
                    raise DpctlError(f"{cause}, which is too old", WITH_PYTHON) from None
                if loader.DAMAGED not in error.lines:
                    failure = exec_failure(error, node, place)
                if "container not found" in error.cause:  # it has ended, which its status will tell in a moment
                    await asyncio.sleep(_STATUS_LAG)
                    await self._unless_failed(place.pod)
        raise failure


def _new_name() -> str:
    return f"{DEBUG_NAME}-{secrets.token_hex(5)}"


async def _to_its_end(task: "asyncio.Task[None]") -> None:
    """A cancellation waits for it."""
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
