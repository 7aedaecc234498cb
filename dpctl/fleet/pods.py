"""Runs dpctl in a pod on a node: for a snapshot, or for a command that needs the live node."""

import contextlib
import functools
import inspect
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from dpctl.errors import MAX_SNAPSHOT_BYTES, ConnectionLost, DpctlError, NotFound, Refused, Unresponsive
from dpctl.fleet import supervisor
from dpctl.fleet.daemonset import NAME
from dpctl.fleet.gather import LiveCommand, NodeSnapshot
from dpctl.fleet.objects import Agent
from dpctl.model.cluster import NodeObject
from dpctl.model.frozen import frozen
from dpctl.settings import Settings
from dpctl.subjects.api.read.kubectl import Kubectl, KubectlFailed, Reply, is_log
from dpctl.subjects.api.refusals import advice_on
from dpctl.version import __version__

_ROLL_OUT = "Roll out this version with `dpctl manifest`."
# It is among the first keys, so a snapshot need not be parsed for it.
_SAVED_BY = re.compile(rb'"dpctlVersion": *"([\w.+-]{1,40})"')
_EVICTED = "A node under pressure keeps only critical pods: see --critical of `dpctl manifest`, or ask on the node."
_ON_THE_NODE = "Run `dpctl doctor` on the node itself, where a kubelet that is down is no obstacle."
_KUBELET_UNREACHABLE = re.compile(r"(?:error dialing backend|error sending request|/exec/).*dial tcp .*: ([^:]+)$")
# By a pattern in kubectl's last line, or in the line before it.
_ADVICE = {
    "exit code 137$": "It was killed; raise the memory limit of the DaemonSet.",
    "exit code 2$": _ROLL_OUT,
    "executable file not found|filenotfounderror": "Give `dpctl manifest` an image that `make dist` built.",
}


class Place(NamedTuple):
    """A pod in which dpctl can run."""

    namespace: str
    pod: str
    program: Sequence[str] = (NAME,)
    # Of a debug pod: where this very dpctl was put.
    folder: str | None = None

    def exec_words(self, *command: str) -> list[str]:
        return ["exec", "--namespace", self.namespace, self.pod, "--container", NAME, "--stdin", "--", *command]


@contextlib.asynccontextmanager
async def agent_on(by_node: Mapping[str, Agent], namespace: str, node: NodeObject) -> AsyncIterator[Place]:
    """The DaemonSet's pod."""
    see_pods = f"See `kubectl -n {namespace} describe pod`, and `describe daemonset {NAME}`. Or add --debug-pod."
    if (agent := by_node.get(node.name)) is None:
        raise NotFound("it has no dpctl pod", see_pods)
    if agent.trouble:
        raise NotFound(
            f"its dpctl pod is not running ({agent.trouble})", _EVICTED if agent.trouble == "Evicted" else see_pods
        )
    yield Place(namespace, agent.name)


@frozen
class Pods:
    kubectl: Kubectl
    # The pod on a node, for as long as the block lasts.
    place_on: Callable[[NodeObject], contextlib.AbstractAsyncContextManager[Place]]

    async def snapshot(self, node: NodeObject, settings: Settings, resources: Sequence[str]) -> NodeSnapshot:
        calls_plugins = bool(settings.direct or settings.socket)
        # As a variable, which an older dpctl ignores.
        wish = {"env": {"DPCTL_LOG_OF": settings.log_of}} if settings.log_of else {}
        reply = await self._exec(node, _snapshot_words(settings, resources), wish, calls_plugins=calls_plugins)
        warnings = [line.removeprefix("warning: ") for line in reply.lines if line.startswith("warning: ")]
        saved_by = _SAVED_BY.search(reply.data, 0, 4096)
        if saved_by and (version := saved_by[1].decode()) != __version__:
            warnings.insert(0, f"its pod runs dpctl {version}, and this is {__version__}. {_ROLL_OUT}")
        return NodeSnapshot(reply.data, warnings)

    async def run(
        self, node: NodeObject, command: LiveCommand, show: Callable[[bytes], None], say: Callable[[str], None]
    ) -> int:
        """Returns its exit status. `show` gets its standard output as it comes, and `say` its other lines."""
        unfinished, statuses, is_running = b"", [], False

        def on_output(descriptor: int, data: bytes) -> None:
            nonlocal unfinished, is_running
            if descriptor == 1:
                show(data)
                return
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in (each.decode(errors="replace") for each in lines):
                if ending := re.fullmatch(f"{supervisor.ENDED}([0-9]+)", line):
                    statuses.append(int(ending[1]))
                elif not line:
                    is_running = True  # until this first sign of life, the lines are kubectl's own
                elif is_running and not statuses and not is_log(line):
                    say(line)

        pulse = min(self.kubectl.timeout / 4, 5)
        wish = {"input": len(command.input), "terminal": command.terminal, "env": command.env, "pulse": pulse}
        try:
            await self._exec(
                node,
                command.words,
                wish,
                command.input,
                on_output,
                command.passed_on,
                calls_plugins=command.calls_plugins,
            )
        except DpctlError:
            if not statuses or statuses[0] > 3:
                raise
        if not statuses:
            cause = "the connection to its pod was lost, as it is when the kubelet restarts"
            raise ConnectionLost(cause, "Run the command again, or on the node itself.")
        return statuses[0]

    async def _exec(
        self,
        node: NodeObject,
        words: Sequence[str],
        wish: Mapping[str, object],
        given: bytes = b"",
        on_output: Callable[[int, bytes], None] | None = None,
        passed_on: Callable[[], Awaitable[None]] | None = None,
        *,
        calls_plugins: bool,
    ) -> Reply:
        async with self.place_on(node) as place:
            if place.folder:
                wish = {**wish, "holds": place.folder}
            elif calls_plugins:  # another version has other rules on which calls harm which plugins
                wish = {**wish, "version": __version__}
            command = place.exec_words(
                "python3", "-Ic", _supervisors_source(), json.dumps(wish), *place.program, *words
            )
            try:
                return await self.kubectl.run(
                    *command, limit=MAX_SNAPSHOT_BYTES, standard_input=given, on_output=on_output, passed_on=passed_on
                )
            except Unresponsive as error:
                raise Unresponsive(
                    _with_readiness(error.cause, node), f"If it is only slow, raise --node-timeout. {_ON_THE_NODE}"
                ) from None
            except KubectlFailed as error:
                raise exec_failure(error, node, place) from None


@functools.cache
def _supervisors_source() -> str:
    return inspect.getsource(supervisor)


def _snapshot_words(settings: Settings, resources: Sequence[str]) -> list[str]:
    words = ["snapshot", "-", "--quiet", *([f"--timeout={settings.timeout:f}"] if settings.timeout else [])]
    if settings.smi:
        words.append("--smi")
    if settings.socket:
        words.append(f"--socket={settings.socket}")
    elif settings.direct:
        words += ["--direct", *(f"--resource={name}" for name in resources)]
    return words


def exec_failure(error: KubectlFailed, node: NodeObject, place: Place) -> DpctlError:
    if refusal := next((line for line in error.lines if line.startswith(supervisor.OTHER_VERSION)), None):
        found = refusal.removeprefix(supervisor.OTHER_VERSION)[:60]
        return Refused(f"refused to call a plugin, as its pod runs {found} and this is {__version__}", _ROLL_OUT)
    *before, last = [line for line in error.lines if not line.startswith(supervisor.ENDED)] or [""]
    own = [index for index, line in enumerate(before) if line.startswith("error: ")]
    if own and last.endswith("exit code 3"):  # dpctl's own cause and next step, and then kubectl's line
        return DpctlError(before[own[-1]].removeprefix("error: ")[:500], " ".join(before[own[-1] + 1 :])[:500])
    if unreachable := _KUBELET_UNREACHABLE.search(error.cause):
        cause = f"the API server cannot reach its kubelet ({unreachable[1]})"
        return DpctlError(_with_readiness(cause, node), _ON_THE_NODE)
    ending = " ".join([*before[-1:], last]).lower()
    of_the_daemon_set = (text for sign, text in _ADVICE.items() if re.search(sign, ending) and not place.folder)
    advice = next(of_the_daemon_set, advice_on(error.cause) or _ON_THE_NODE)
    # Without the pod's name, so that nodes which fail alike share a line.
    cause = error.cause.replace(f'pods "{place.pod}"', "the pod")
    if before and "command terminated" in last:
        cause += f", after: {before[own[-1] if own else -1][:300]}"
    return DpctlError(_with_readiness(f"kubectl exec failed: {cause}", node), advice)


def _with_readiness(cause: str, node: NodeObject) -> str:
    return cause if node.ready else f"it is NotReady, and {cause.replace('no answer', 'gave no answer', 1)}"
