"""A container runtime's socket, on grpcio and hand-made messages."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.harness.wire import field, parse

SETTINGS = {
    "containerd": {"defaultRuntimeName": "runc", "runtimes": {"runc": {"runtimeType": "io.containerd.runc.v2"}}},
    "enableCDI": True,
    "registry": {"configs": {"example.com": {"auth": {"password": "hunter2"}}}},
}


class ScriptedRuntime:
    """`replies` overrides the answers by method: bytes, or a function of the call's context."""

    def __init__(self, path, name="containerd", version="v2.1.4", settings=SETTINGS):
        self.replies, self.calls, self._statuses = {}, [], {}
        self._usual = {
            "Version": field(2, name) + field(3, version),
            "Status": field(2, field(1, "config") + field(2, json.dumps(settings))),
            "ListPodSandbox": b"",
            "ListContainers": b"",
        }
        answer = self._answer

        class Handler(grpc.GenericRpcHandler):
            def service(self, details):
                method = details.method.removeprefix("/runtime.v1.RuntimeService/")
                return grpc.unary_unary_rpc_method_handler(lambda request, context: answer(method, request, context))

        path.parent.mkdir(parents=True, exist_ok=True)
        self._server = grpc.server(ThreadPoolExecutor(8), [Handler()])
        self._server.add_insecure_port(f"unix:{path}")
        self._server.start()

    def stop(self) -> None:
        self._server.stop(0).wait()

    def add_pod(self, name: str, *, is_ready=True, age=1000) -> None:
        about = field(1, name) + field(2, f"uid-{name}") + field(3, "default")
        sandbox = field(1, name) + field(2, about) + field(3, int(not is_ready)) + field(4, _nanoseconds(age))
        self._usual["ListPodSandbox"] += field(1, sandbox)

    def add_container(self, pod: str, *, code=None, reason="Error", message="", ended=100) -> None:
        """It runs unless it has a `code`. `ended` is in seconds before now."""
        own = f"{pod}-{len(self._statuses)}"
        entry = field(1, own) + field(2, pod) + field(3, field(1, "main")) + field(6, 1 if code is None else 2)
        self._usual["ListContainers"] += field(1, entry + field(7, _nanoseconds(ended + 5)))
        self._statuses[own] = (
            field(6, _nanoseconds(ended)) + field(7, code or 0) + field(10, reason) + field(11, message)
        )

    def _answer(self, method: str, request: bytes, context) -> bytes:
        self.calls.append(method)
        if reply := self.replies.get(method):
            return reply(context) if callable(reply) else reply
        if method == "ContainerStatus":
            return field(1, self._statuses[parse(request)[1][0].decode()])
        return self._usual[method]


def _nanoseconds(ago: float) -> int:
    return int((time.time() - ago) * 1e9)
