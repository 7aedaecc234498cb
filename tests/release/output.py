"""What scripts read of the command's output: exit statuses, JSON keys, columns and metrics."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.harness.fake_cluster import FakeCluster
from tests.harness.running import Dpctl
from tests.harness.scripted_node import ScriptedNode

# Objects under these keys have data for keys.
MAPS = {"envs", "annotations", "registeredDevices", "numa", "limits", "devices"}
# The elements of these lists have different keys for each `type`.
TYPED_LISTS = {"files", "remedies", "events"}
JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def run(release: Path, command: str) -> subprocess.CompletedProcess:
    """In a copy of the release's inputs, as some commands write."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(release / "inputs", scratch, dirs_exist_ok=True)
        with contextlib.chdir(scratch):
            return Dpctl().run(*command.split())


def document_facts(release: Path, commands) -> dict:
    """Several commands share their keys, so that between them they fill every list."""
    results = {command: run(release, f"{command} -o json") for command in commands}
    assert all(result.stdout for result in results.values()), results
    return {
        "exits": {command: result.returncode for command, result in results.items()},
        "keys": list(key_paths([json.loads(result.stdout) for result in results.values()])),
    }


def key_paths(values: list, path: str = ""):
    """Each path that `values` all have, with its JSON type unless it is only ever null."""
    if path:
        types = sorted({JSON_TYPES[type(value)] for value in values if value is not None})
        yield from [f"{path}: {each}" for each in types] or [path] * bool(values)
    key = path.rpartition(".")[2]
    if objects := [value for value in values if isinstance(value, dict)]:
        if key in MAPS:
            yield from key_paths([each for mapping in objects for each in mapping.values()], f"{path}.*")
        else:
            for name in objects[0]:
                if all(name in each for each in objects):
                    yield from key_paths([each[name] for each in objects], f"{path}.{name}")
            if "apiVersion" in objects[0]:
                yield from sorted({f"{path}.{n} = {each.get(n)}" for each in objects for n in ("apiVersion", "kind")})
    if elements := [each for value in values if isinstance(value, list) for each in value]:
        if key in TYPED_LISTS and all(isinstance(each, dict) and "type" in each for each in elements):
            for kind in dict.fromkeys(each["type"] for each in elements):
                yield from key_paths([each for each in elements if each["type"] == kind], f"{path}[{kind}]")
        else:
            yield from key_paths(elements, f"{path}[]")


def lost_keys(released: list[str], now: list[str]) -> list[str]:
    """What was only ever null may have become known."""
    present = {*now, *(each.partition(": ")[0] for each in now)}
    return [each for each in released if each not in present]


def event_keys() -> list[str]:
    """Makes an event of each type happen."""
    gpu = "example.com/gpu"
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(ScriptedNode(Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))))
        plugin = node.add_plugin(gpu, {"gpu0": [0], "gpu1": [0], "gpu2": [1]})
        node.add_pod("first", {"main": {gpu: ["gpu0"]}})
        watch = stack.enter_context(node.dpctl.watch("--direct", "--timeout", "2s"))
        uid = node.add_pod("second", {"main": {gpu: ["gpu1"]}})
        watch.expect("allocated")
        node.delete_pod(uid)
        watch.expect("released")
        node.fail_device(plugin, "gpu0")
        watch.expect("health")
        del plugin.devices["gpu2"]
        plugin.set_health("gpu1", "Healthy")
        watch.expect("removed")
        other = node.add_plugin("example.com/nic", {"nic0": [0]})
        watch.expect("plugin-up")
        node.kill_plugin(other)
        watch.expect("plugin-down")
        node.stop_kubelet()
        watch.expect("kubelet-down")
        node.start_kubelet()
        watch.expect("kubelet-up")
        node.silent_socket(node.plugin_dir / "silent.sock")
        watch.expect("plugin-unresponsive")
    events = [{key: event[key] for key in event if key != "arrived"} for event in watch.opening + watch.events]
    paths = key_paths([{"events": events}])
    # Whether a plugin's resource is known by the time of its event is a race.
    return [re.sub(r"(\[plugin-.*\]\.resource): string", r"\1", each).removeprefix(".events") for each in paths][1:]


def unanswered_keys() -> list[str]:
    """The demo has no node that fails or is left out."""
    with tempfile.TemporaryDirectory() as scratch:
        cluster = FakeCluster(Path(scratch, "bin"))
        cluster.add_node("failing", "exit 1", labels={"gpu": "yes"}, selector={"gpu": "yes"})
        cluster.add_node("left-out", None)
        return list(key_paths([cluster.dpctl.json("list", "--all-nodes", exits=3)]))


def table_facts(release: Path, command: str) -> dict:
    result = run(release, command)
    rows = [re.split("  +", line.strip()) for line in result.stdout.splitlines()]
    if "--no-headers" in command:
        # Some tables come only without headers. Their first row stands in, up to where prose begins.
        headers = [list(itertools.takewhile(lambda cell: " " not in cell, row)) for row in rows[:1]]
    else:
        headers = [row for row in rows if len(row) > 1 and all(map(_is_title, row))]
    return {"exit": result.returncode, "columns": list(dict.fromkeys(map(" ".join, headers)))}


def _is_title(cell: str) -> bool:
    return bool(re.fullmatch(r"[A-Z][A-Z0-9 %()/_-]*|node[0-9]+", cell))


def metric_facts(release: Path) -> dict[str, list[str]]:
    """With the values of `state`, and of `code`, which has each of doctor's codes whether found or not."""
    facts = {}
    for family in text_string_to_metric_families(run(release, "metrics --demo").stdout):
        labels = {pair for sample in family.samples for pair in sample.labels.items()}
        facts[family.name] = [
            f"is a {family.type}",
            *sorted({f"label {name}" for name, _ in labels}),
            *sorted(f"{name}={value}" for name, value in labels if name in ("code", "state")),
        ]
    return facts
