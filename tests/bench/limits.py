"""Measures how each limit is refused, by the installed command and, after `make pyz`, by dpctl.pyz.

The goal is that a refusal costs no more than a valid file of that size. So where the excess is one part of an input,
the input is also measured with that part taken out. An input over a size limit has no valid twin.

Arguments select the cases whose names contain one of them.
"""

import json
import os
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.bench.measure import Usage, run
from tests.bench.verify import checkpoint
from tests.harness.running import DPCTL, PROJECT
from tests.harness.scripted_node import ScriptedNode
from tests.harness.wire import field

# How much dearer than its twin a refusal may seem, since single runs vary.
NOISE = 1.25
MANIFEST, STATE, SNAPSHOT = 8 << 20, 64 << 20, 128 << 20
GPU, DEEP, EXPANDED = "example.com/gpu", "deeper than the limit of 100", "once its aliases are expanded"
BRACKETS, GROUPS = "[" * 101 + "]" * 101, b"\x7b" * 101 + b"\x7c" * 101
STAIRS = "".join(f"{'  ' * n}a:\n" for n in range(101))
LAUGHS = "a0: &a0 [xxxxxxxx]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
MERGES = "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1}\n  <<: [{f'*a{n},' * 9}]\n" for n in range(12))
POD = """apiVersion: v1
kind: Pod
metadata:
  name: train-NUMBER
  labels: {app: train, run: "NUMBER"}
spec:
  containers:
  - name: main
    image: registry.example.com/train:NUMBER  # pinned
    args:
    - |
      echo "run NUMBER"
    env:
    - name: RUN
      value: "NUMBER"
    resources:
      limits:
        example.com/gpu: 1
        memory: 1Gi
"""
CONTAINER = {"name": "main", "image": "train:NUMBER", "resources": {"limits": {GPU: 1, "memory": "1Gi"}}}
JSON_POD = json.dumps({"kind": "Pod", "metadata": {"name": "train-NUMBER"}, "spec": {"containers": [CONTAINER]}})
# Each excess, and what takes its place in a valid twin.
HARMLESS = {
    BRACKETS.encode(): b"{}",
    GROUPS: b"",
    STAIRS.encode(): b"",
    LAUGHS.encode(): b"a12: x\n",
    MERGES.encode(): b"",
    b"b: *a\n": b"",
    b"*a]}": b"{}]}",
}
ALL_TO_STDERR = ["sh", "-c", 'exec "$@" >&2', "sh"]
REGISTER = """
import contextlib, sys, grpc
with grpc.insecure_channel("unix:" + sys.argv[1], [("grpc.default_authority", "localhost")]) as channel:
    with contextlib.suppress(grpc.RpcError), open(sys.argv[2], "rb") as request:
        channel.unary_unary("/v1beta1.Registration/Register")(request.read(), timeout=10)
"""


@dataclass(frozen=True)
class Case:
    name: str
    words: str
    data: Callable[[], bytes]
    # Sets the node up with the data, and gives the command's arguments and its standard input.
    prepare: Callable[[ScriptedNode, bytes], tuple[list, bytes | None]]
    status: int = 3


def filled(size: int, head: str, item: str, tail: str) -> bytes:
    """Within about 500 bytes of `size`, and below it."""
    count = (size - 100 - len(head) - len(tail)) // len(item.replace("NUMBER", "0" * 7))
    items = (item.replace("NUMBER", f"{n:07}") for n in range(count)) if "NUMBER" in item else [item * count]
    return "".join([head, *items, tail]).encode()


@cache
def deep_checkpoint() -> bytes:
    data = checkpoint(64, 1)
    assert 0.9 * STATE < len(data) < STATE - 300
    return data.rstrip()[:-1] + f',"more":{BRACKETS}}}'.encode()


def in_file(name: str, words: str, data: Callable[[], bytes], *args: str, path="given", status=3) -> Case:
    """FILE among `args` stands for its path, and - has it piped in."""

    def prepare(node: ScriptedNode, given: bytes) -> tuple[list, bytes | None]:
        if "-" in args:
            return list(args), given
        written = node.write(path, given)
        return [written if arg == "FILE" else arg for arg in args], None

    return Case(name, words, data, prepare, status)


def message_cases(name: str, words: str, data: Callable[[], bytes]) -> Iterator[Case]:
    def from_plugin(node: ScriptedNode, given: bytes) -> tuple[list, None]:
        plugin = node.add_plugin(GPU, {}, registered=False)
        plugin._listing = given
        return ["list", "--socket", plugin.socket], None

    def from_kubelet(node: ScriptedNode, given: bytes) -> tuple[list, None]:
        node.replies["v1.List"] = given
        return ["list"], None

    yield Case(f"message {name}, from a plugin", words, data, from_plugin)
    yield Case(f"message {name}, from the kubelet", words, data, from_kubelet)


def to_stand_in(name: str, words: str, data: Callable[[], bytes]) -> Case:
    """The figures include the plugin that sends it. It never registers, which is a failed check."""

    def prepare(node: ScriptedNode, given: bytes) -> tuple[list, None]:
        plugin = [sys.executable, "-c", REGISTER, node.root / "own/kubelet.sock", node.write("request", given)]
        (node.root / "own").mkdir()
        return ["conform", "--plugin-dir", node.root / "own", "--only", "registers", "--", *plugin], None

    return Case(f"message {name}, to conform", words, data, prepare, 1)


def state_cases(name: str, words: str, data: Callable[[], bytes]) -> Iterator[Case]:
    own = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    for command in (["inspect", "FILE"], ["verify", "FILE"], ["diff", "FILE", "FILE"], ["repair", "FILE"]):
        yield in_file(f"state file {name}, {command[0]}", words, data, "checkpoint", *command)
    yield in_file(f"state file {name}, stdin", words, data, "checkpoint", "inspect", "-")
    yield in_file(f"state file {name}, the node's, verify", words, data, "checkpoint", "verify", path=own)
    # The kubelet still answers, so the limit is a note.
    yield in_file(f"state file {name}, the node's, list", words, data, "list", path=own, status=0)


def manifest_cases() -> Iterator[Case]:
    pods, listed, anchor = f"{POD}---\n", '{"kind": "List", "items": [', "x" * 2000
    item, flow_item = "- " + textwrap.indent(POD, "  ")[2:], JSON_POD.replace('"', "") + ",\n"
    for name, words, parts in [
        ("over 8 MiB, YAML", "limit of 8 MiB", (MANIFEST + 2000, "", pods, "")),
        ("over 8 MiB, JSON", "limit of 8 MiB", (MANIFEST + 2000, listed, f"{JSON_POD},", "{}]}")),
        ("billion laughs", EXPANDED, (0, POD, " ", LAUGHS)),
        ("billion laughs at the end", EXPANDED, (MANIFEST - 9000, "", pods, LAUGHS)),
        ("merge keys", EXPANDED, (0, POD, " ", MERGES)),
        ("merge keys at the end", EXPANDED, (MANIFEST - 9000, "", pods, MERGES)),
        ("last alias, YAML", EXPANDED, (MANIFEST, f"a: &a {anchor}\nitems:\n", item, "b: *a\n")),
        ("last alias, JSON", EXPANDED, (MANIFEST, f'{{"a": &a "{anchor}", "items": [', f"{JSON_POD},", "*a]}")),
        ("deep, block", DEEP, (0, POD, " ", STAIRS)),
        ("deep, flow", DEEP, (MANIFEST, "a: ", "[", "")),
        ("deep, JSON", DEEP, (MANIFEST, "", '{"a":', "")),
        ("deep at the end, block", DEEP, (MANIFEST, "", pods, STAIRS)),
        ("deep at the end, flow", DEEP, (MANIFEST, "items: [", flow_item, f"{BRACKETS}]")),
        ("deep at the end, JSON", DEEP, (MANIFEST, listed, f"{JSON_POD},", f"{BRACKETS}]}}")),
        ("deep after tiny items, block", DEEP, (MANIFEST, "", "- a\n", f"- {BRACKETS}")),
        ("deep after tiny items, flow", DEEP, (MANIFEST, "a: [", "[],", f"{BRACKETS}]")),
    ]:
        yield in_file(f"manifest {name}", words, lambda parts=parts: filled(*parts), "fit", "-f", "FILE")


def host_file_cases() -> Iterator[Case]:
    def cdi_spec(suffix: str) -> Callable[[ScriptedNode, bytes], tuple[list, None]]:
        def prepare(node: ScriptedNode, given: bytes) -> tuple[list, None]:
            node.write(f"etc/cdi/gpu.{suffix}", given)
            node.add_plugin(GPU, {"gpu0": [0]}, respond=lambda _: field(5, field(1, f"{GPU}=gpu0")))
            return ["allocate", GPU, "--dry-run"], None

        return prepare

    device = "- name: gpuNUMBER\n  containerEdits:\n    deviceNodes:\n    - path: /dev/gpuNUMBER\n"
    for name, words, suffix, parts in [
        ("deep, YAML", DEEP, "yaml", (0, "", " ", STAIRS)),
        ("billion laughs", EXPANDED, "yaml", (0, "", " ", LAUGHS + "podLogsDir: *a12\n")),
        ("deep at the end, YAML", DEEP, "yaml", (MANIFEST, "devices:\n", device, STAIRS)),
        ("over 8 MiB, YAML", "limit of 8 MiB", "yaml", (STATE, "devices:\n", device, STAIRS)),
        ("deep at the end, JSON", DEEP, "json", (STATE, '{"devices": [', '{"name": "gpu0"},', f"{BRACKETS}]}}")),
    ]:
        fit = ("fit", "--request", "cpu=1", "--kubelet-config", "FILE")
        yield in_file(f"kubelet config {name}", words, lambda parts=parts: filled(*parts), *fit)
        # allocate goes on without the spec, so the limit is part of a finding.
        yield Case(f"CDI spec {name}", words, lambda parts=parts: filled(*parts), cdi_spec(suffix), 0)


def cases() -> Iterator[Case]:
    def deep_after_devices(size: int) -> bytes:
        return b"".join(field(1, field(1, f"GPU-{n:036}") + field(2, "")) for n in range(size // 46 - 9)) + GROUPS

    yield from message_cases("over 64 MiB", "limit of 64 MiB", lambda: bytes(STATE + 1))
    yield from message_cases("deep", DEEP, lambda: GROUPS)
    yield from message_cases("deep at the end of 4 MiB", DEEP, lambda: deep_after_devices(4 << 20))
    yield from message_cases("deep at the end of 64 MiB", DEEP, lambda: deep_after_devices(STATE))
    yield to_stand_in("over 64 MiB", "limit of 4 MiB", lambda: bytes(STATE + 1))
    yield to_stand_in("deep", DEEP, lambda: GROUPS)
    yield from state_cases("over 64 MiB", "limit of 64 MiB", lambda: deep_checkpoint().ljust(STATE + 1))
    yield from state_cases("deep at the end", DEEP, deep_checkpoint)
    for name, parts in [
        ("deep", ('{"Data":', "[", "")),
        ("deep after tiny items", ('{"Data":[', "{},", f"{BRACKETS}]}}")),
    ]:
        yield in_file(f"state file {name}", DEEP, lambda p=parts: filled(STATE, *p), "checkpoint", "verify", "FILE")
    yield from manifest_cases()
    yield from host_file_cases()
    head, file = '{"kind": "Snapshot", "captured": [', '\n {"path": "/sys/devices/system/cpu/online", "text": "0-7"},'
    for name, words, parts in [
        ("over 128 MiB", "limit of 128 MiB", (SNAPSHOT + 2000, head, file, "{}]}")),
        ("deep", DEEP, (0, head, " ", f"{BRACKETS}]}}")),
        ("deep at the end", DEEP, (SNAPSHOT, head, file, f"{BRACKETS}]}}")),
    ]:
        for source, given in (("file", "FILE"), ("stdin", "-")):
            yield in_file(f"snapshot {name}, {source}", words, lambda p=parts: filled(*p), "list", "--from", given)


def valid_twin(case: Case, data: bytes) -> bytes | None:
    if case.words not in (DEEP, EXPANDED):
        return None
    for excess, harmless in HARMLESS.items():
        if excess in data:
            # Without these keys a manifest is read but not judged, which for thousands of pods would take minutes.
            return data.replace(excess, harmless).replace(b"containers", b"containerz").replace(b"limits", b"limitz")
    return None


def usage_of(case: Case, data: bytes, program: list) -> Usage:
    with tempfile.TemporaryDirectory() as scratch, ScriptedNode(Path(scratch)) as node:
        args, stdin = case.prepare(node, data)
        place = [] if "--from" in args or "conform" in args else ["--host-root", node.root]
        return run([*ALL_TO_STDERR, *program, *place, *args], stdin=stdin)


def shortfalls(case: Case, usage: Usage, valid: Usage | None) -> list[str]:
    checks = {
        "SLOW": valid is not None and usage.cpu > valid.cpu * NOISE,
        "BIG": valid is not None and usage.mib > valid.mib * NOISE,
        "UNNAMED": case.words not in " ".join(usage.stderr.split()) or "Traceback" in usage.stderr,
        f"NOT EXIT {case.status}": usage.status != case.status,
    }
    return [word for word, fails in checks.items() if fails]


def measure(case: Case, programs: dict[str, list]) -> bool:
    """Whether it is refused by name. Time and memory are only reported."""
    named = True
    data = case.data()
    twin = valid_twin(case, data)
    for label, program in programs.items():
        usage = usage_of(case, data, program)
        valid = None if twin is None else usage_of(case, twin, program)
        faults = shortfalls(case, usage, valid)
        line = f"{case.name:52} {label:5} CPU {usage.cpu:5.2f} s, {usage.mib:4.0f} MiB, exit {usage.status}"
        if valid:
            line += f"; without the excess {valid.cpu:5.2f} s, {valid.mib:4.0f} MiB"
        print(line, *faults, flush=True)
        if set(faults) - {"SLOW", "BIG"}:
            named = False
            print(textwrap.indent(usage.stderr[-600:], "    "))
    return named


if __name__ == "__main__":
    os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
    single_file = PROJECT / "dist/dpctl.pyz"
    # -S hides the installed packages, as on a node.
    found = {"dpctl": [DPCTL]} | ({"pyz": [sys.executable, "-S", single_file]} if single_file.exists() else {})
    chosen = (case for case in cases() if any(word in case.name for word in sys.argv[1:] or [""]))
    sys.exit(not all([measure(case, found) for case in chosen]))  # noqa: C419
