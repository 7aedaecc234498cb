"""Measures what ten times the pods, devices, specs or sockets cost. Arguments select by name."""

import json
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import yaml

from tests.bench.measure import run
from tests.harness.gpus import host_gpus
from tests.harness.kernel_log import pcie_error, recovery, write_log
from tests.harness.machine import write_function
from tests.harness.scripted_node import ScriptedNode
from tests.harness.wire import device, env, field

NO_CALLBACK = "can't recover (no error_detected callback)"
GPU, ROUNDS = "example.com/gpu", 5


def add_pods(node, count: int, response=lambda number: b"", **options) -> None:
    node.add_plugin(GPU, {f"gpu{number}": [number % 2] for number in range(count + 1)})
    with node.all_at_once():
        for number in range(count):
            node.add_pod(f"job{number}", {"main": {GPU: [f"gpu{number}"]}}, response=response(number), **options)


def pods_with_variables(node, count):
    add_pods(node, count, lambda number: env("NVIDIA_VISIBLE_DEVICES", str(number)) + device("/dev/null"))


def pods_that_have_not_started(node, count):
    add_pods(node, count, logs=False)


def pods_with_failed_devices(node, count):
    add_pods(node, count)
    with node.all_at_once():
        for number in range(count):
            node.fail_device(node.plugins[0], f"gpu{number}")


def pods_with_missing_paths(node, count):
    add_pods(node, count, lambda number: device(f"/dev/gone{number}"))


def pods_each_with_a_spec(node, count):
    add_pods(node, count, lambda number: field(5, field(1, f"example.com/gpu{number}=a")))
    for number in range(count):
        node.write(
            f"etc/cdi/{number}.yaml", yaml.dump({"kind": f"example.com/gpu{number}", "devices": [{"name": "a"}]})
        )


def specs(node, count):
    add_pods(node, 30, lambda _: field(5, field(1, "example.com/gpu0=a")))
    for number in range(count):
        node.write(
            f"etc/cdi/{number}.json", json.dumps({"kind": f"example.com/gpu{number}", "devices": [{"name": "a"}]})
        )


def devices(node, count):
    node.add_plugin(GPU, {f"gpu{number}": [number % 2] for number in range(count)})


def virtual_functions(node, count):
    addresses = [f"0000:{1 + number // 128:02x}:{1 + number % 128 // 8:02x}.{number % 8}" for number in range(count)]
    for address in addresses:
        write_function(node.root / "sys/bus/pci/devices", address)
    node.add_plugin("example.com/sriov", {address: [0] for address in addresses[::2]})


def stale_sockets(node, count):
    for number in range(count):
        node.stale_socket(node.plugin_dir / f"old{number}.sock")


def pcie_error_lines(node, count):
    """Each of another function, with a recovery that comes too late to be its own."""
    addresses = [f"{number >> 13:04x}:{number >> 5 & 255:02x}:{number & 31:02x}.0" for number in range(count // 2)]
    errors = [(10, pcie_error(address)) for address in addresses]
    write_log(node.root, *errors, *((100, recovery("0000:00:01.0", "failed")) for _ in addresses))


def pcie_errors_with_bystanders(node, count):
    addresses = [f"{number >> 13:04x}:{number >> 5 & 255:02x}:{number & 31:02x}.0" for number in range(count // 2)]
    lines = (text for each in addresses for text in (pcie_error(each), f"nvidia {each[:-1]}1: AER: {NO_CALLBACK}"))
    write_log(node.root, *((10, text) for text in lines))


def pcie_errors_of_one_gpu(node, count):
    host_gpus(node, node.root / "sys/bus/pci/devices", 1)
    lines = [pcie_error("0000:18:00.0"), recovery("0000:17:01.0", "failed")] * (count // 2)
    write_log(node.root, *((40 * number, text) for number, text in enumerate(lines)), uptime=40 * count)


SIZES = {
    pods_with_variables: 500,
    pods_that_have_not_started: 500,
    pods_with_failed_devices: 500,
    pods_with_missing_paths: 500,
    pods_each_with_a_spec: 500,
    specs: 500,
    devices: 5000,
    virtual_functions: 400,
    stale_sockets: 500,
    pcie_error_lines: 2000,
    pcie_errors_with_bystanders: 2000,
    pcie_errors_of_one_gpu: 2000,
}


def seconds(arrange) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="dp", dir="/tmp") as folder, ScriptedNode(Path(folder)) as node:
        arrange(node)
        runs = {command: [run(node.dpctl.argv(command)) for _ in range(ROUNDS)] for command in ("list", "doctor")}
    assert all(usage.status in (0, 1, 3) for usages in runs.values() for usage in usages), runs
    return {command: statistics.median(usage.cpu for usage in usages) for command, usages in runs.items()}


if __name__ == "__main__":
    os.environ["GRPC_VERBOSITY"] = "NONE"
    empty = seconds(lambda node: None)
    for arrange, size in SIZES.items():
        if not any(word in arrange.__name__ for word in sys.argv[1:] or [""]):
            continue
        small, large = (seconds(partial(arrange, count=count)) for count in (size, size * 10))
        for command in empty:
            beyond = f"{(large[command] - empty[command]) / max(small[command] - empty[command], 0.001):.1f}x"
            title = f"{arrange.__name__.replace('_', ' ')}, {size:,} to {size * 10:,}, {command}"
            times = f"{small[command]:.2f} s to {large[command]:.2f} s, {large[command] / small[command]:.1f}x"
            print(f"{title}: {times}; beyond an empty node, {beyond}", flush=True)
