"""The client for the container runtime's socket. It has only calls that change nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dpctl.deadlines import all_of
from dpctl.errors import CallFailed
from dpctl.model.runtime import START_ERRORS, ContainerEnd, RuntimeContainer, RuntimePod
from dpctl.model.wording import shortened
from dpctl.proto.runtime import v1 as api
from dpctl.rpc.connection import Connection, wire_timeout

_READY, _RUNNING, _EXITED = 0, 1, 2
_NANOSECONDS = 1e9
_CALLS_AT_ONCE = 16
_MOST_CHARACTERS = 2000


class RuntimeClient(Connection):
    async def version_and_settings(self) -> tuple[str, str, str]:
        """Its name, its version, and the JSON of its settings, which can hold passwords."""
        version, status = await all_of(
            self._call("Version", self._stub.version(api.VersionRequest()), self.timeout),
            self._call("Status", self._stub.status(api.StatusRequest(verbose=True)), self.timeout),
        )
        details = status.info
        return version.runtime_name, version.runtime_version, details.get("config", "")

    async def pods(self) -> tuple[RuntimePod, ...]:
        sandboxes, containers = await all_of(
            self._call("ListPodSandbox", self._stub.list_pod_sandbox(api.ListPodSandboxRequest()), self.timeout),
            self._call("ListContainers", self._stub.list_containers(api.ListContainersRequest()), self.timeout),
        )
        # The oldest come first, here and below.
        pods: dict[str, RuntimePod] = {}
        uids = {}
        for each in sorted(sandboxes.items, key=lambda each: each.created_at):
            if about := each.metadata:
                uids[each.id] = about.uid
                first = RuntimePod(about.uid, about.namespace, about.name, each.created_at / _NANOSECONDS)
                pod = pods.get(about.uid, first)
                pods[about.uid] = replace(pod, is_ready=each.state == _READY, handler=each.runtime_handler)
        # By pod UID and name.
        attempts: dict[str, dict[str, list[api.Container]]] = defaultdict(lambda: defaultdict(list))
        for each in sorted(containers.containers, key=lambda each: each.created_at):
            if each.metadata and each.pod_sandbox_id in uids:
                attempts[uids[each.pod_sandbox_id]][each.metadata.name].append(each)
        ended = (_last_ended(same) for own in attempts.values() for same in own.values())
        exits = await self._exits(list(filter(None, ended)))
        return tuple(
            replace(pod, containers=tuple(_container(name, same, exits) for name, same in attempts[uid].items()))
            for uid, pod in pods.items()
        )

    @property
    def _stub(self) -> api.RuntimeServiceStub:
        return api.RuntimeServiceStub(self._channel, timeout=wire_timeout(self.timeout))

    async def _exits(self, ids: Sequence[str]) -> dict[str, ContainerEnd]:
        exits, pending = {}, iter(ids)

        async def work() -> None:
            for container_id in pending:
                call = self._stub.container_status(api.ContainerStatusRequest(container_id))
                try:
                    if status := (await self._call("ContainerStatus", call, self.timeout)).status:
                        exits[container_id] = _exit(status)
                except CallFailed as error:
                    # One that was removed meanwhile. containerd 1.6 gives that no status of its own.
                    if error.status != "NOT_FOUND" and "not found" not in error.details:
                        raise

        await all_of(*(work() for _ in range(_CALLS_AT_ONCE)))
        return exits


def _last_ended(attempts: Sequence[api.Container]) -> str | None:
    return next((each.id for each in reversed(attempts) if each.state == _EXITED), None)


def _container(name: str, attempts: Sequence[api.Container], exits: dict[str, ContainerEnd]) -> RuntimeContainer:
    latest = attempts[-1]
    return RuntimeContainer(
        name,
        latest.metadata.attempt if latest.metadata else 0,
        latest.created_at / _NANOSECONDS,
        latest.state == _RUNNING,
        exits.get(_last_ended(attempts) or ""),
    )


def _exit(status: api.ContainerStatus) -> ContainerEnd:
    words = shortened(status.message, _MOST_CHARACTERS) if status.reason in START_ERRORS else None
    return ContainerEnd(status.exit_code, status.reason[:100], max(status.finished_at, 0) / _NANOSECONDS, words)
