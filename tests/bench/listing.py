"""Measures `dpctl list --socket` beside grpcurl, jq and a client that decodes nothing, on one server."""

import os
import random
import sys
import tempfile
import uuid
from functools import partial
from pathlib import Path

from tests.bench.measure import cost, in_turn, ratio, run
from tests.harness.plugin import Plugin
from tests.harness.programs import install_conda, install_debian
from tests.harness.running import DPCTL, PROJECT

ROUNDS = 15


def replicas(count: int) -> dict[str, list[int]]:
    """Of eight GPUs on two NUMA nodes, named as NVIDIA's time slicing names them."""
    gpus = [f"GPU-{uuid.UUID(int=random.Random(n).getrandbits(128))}" for n in range(8)]
    return {f"{gpu}::{n}": [index // 4] for index, gpu in enumerate(gpus) for n in range(count // 8)}


def commands(socket: Path) -> dict[str, list]:
    grpcurl = [
        *(install_conda("grpcurl", "grpcurl", "grpcurl"), "-plaintext", "-max-msg-sz", str(64 << 20)),
        *("-import-path", PROJECT / "protos", "-proto", "deviceplugin.proto"),
        *(f"unix://{socket}", "v1beta1.DevicePlugin/ListAndWatch"),
    ]
    dpctl = [DPCTL, "--plugin-dir", socket.parent, "list", "--socket", socket]
    return {
        "bare client": [sys.executable, Path(__file__).with_name("floor.py"), socket],
        "grpcurl": grpcurl,
        "grpcurl | jq": ["bash", "-o", "pipefail", "-c", '"$@" | jq -c ".devices[]"', "bash", *grpcurl],
        "dpctl -o json": [*dpctl, "-o", "json"],
        "dpctl's table": dpctl,
    }


if __name__ == "__main__":
    os.environ["GRPC_VERBOSITY"] = "NONE"
    install_debian({"jq": "jq"})
    for size in map(int, sys.argv[1:] or (8, 10_000, 60_000)):
        with tempfile.TemporaryDirectory() as folder:
            # grpcurl ends only when the stream does.
            plugin = Plugin(folder, "example.com/gpu", replicas(size), one_message=True).serve()
            runs = in_turn({name: partial(run, argv) for name, argv in commands(plugin.socket).items()}, ROUNDS)
            plugin.stop()
        for name, own in runs.items():
            ratios = (f"{ratio(own, runs[other]):>6} {other}" for other in ("bare client", "grpcurl"))
            print(f"list, {size:>6,} devices, {name:>13}: {cost(own)}", *ratios, sep=", ")
