"""Records what the installed release offers, in a new folder: python -m tests.release.record 0.2.0

A recorded folder is never edited. The tests replay the commands that each one names, so these lists may change.
"""

import asyncio
import hashlib
import json
import re
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import dpctl
from tests.harness.machine import write_function
from tests.harness.running import RECORDINGS, Dpctl
from tests.harness.scripted_node import ScriptedNode
from tests.harness.state_edits import off_by_one
from tests.harness.wire import device, env, field, mount
from tests.release.contents import snapshot_facts
from tests.release.interface import command_facts, library_facts
from tests.release.output import document_facts, event_keys, metric_facts, run, table_facts, unanswered_keys

DEMO_SNAPSHOTS = {
    "dead-plugin": "--scenario dead-plugin",
    "kubelet-down": "--scenario kubelet-down",
    "wrong-directory": "--scenario wrong-directory",
    "redacted": "--scenario held-fault --redact",
    "xid": "--scenario xid",
    "vanished-device": "--scenario vanished-device",
    "lost-access": "--scenario lost-access",
    "stuck-claim": "--scenario stuck-claim",
}
# The pod that has pinned CPUs and memory in the recorded state files.
TRAIN_UID = "dd10398700308b2e210b3697865a7771"
LARGE = "--request gpu=3 --request cpu=2 --request memory=1Gi"
DOCUMENTS = {
    "list": ["list --from scripted-direct.json --direct", "list --from redacted.json"],
    "list-summary": ["list --summary --from scripted-direct.json --direct"],
    "list-busy": ["list --busy --from lost-access.json"],
    "plugins": ["plugins --from scripted.json"],
    "topology-pci": ["topology --pci --from xid.json"],
    "events": ["events --from xid.json"],
    "describe-device": ["describe device 5 --from xid.json"],
    "describe-pod": ["describe pod train-1 --from lost-access.json"],
    "snapshot-diff": ["diff lost-access.json vanished-device.json"],
    "explain": ["doctor --explain device-fault"],
    "topology": ["topology --from scripted.json", "topology --from redacted.json"],
    "fit": [
        "fit -f pods.yaml --from redacted.json",
        f"fit {LARGE} --policy single-numa-node --from redacted.json",
    ],
    "doctor": ["doctor --from dead-plugin.json"],
    "allocate": ["allocate gpu --dry-run --demo --scenario broken-allocation"],
    "allocate-pod": ["allocate -f pod.yaml --dry-run --demo"],
    "inspect": ["checkpoint inspect --from scripted.json"],
    "verify": ["checkpoint verify --from scripted-direct.json"],
    "diff": ["checkpoint diff fresh.txt busy.txt --from scripted.json"],
    "repair": [f"checkpoint repair --drop-pod {TRAIN_UID} --to . --from scripted.json"],
    "conform": ["conform --demo --only registers"],
    "all-nodes": ["list --all-nodes --demo"],
    "some-nodes": ["fit -f pod.yaml --node gpu1,gpu4 --demo"],
}
TABLES = [
    *(
        f"{command} -o {form}"
        for command in (
            "list --from scripted.json",
            "plugins --from scripted.json",
            "topology --from scripted.json",
            "fit -f pods.yaml --from redacted.json",
            "checkpoint inspect --from scripted.json",
        )
        for form in ("table", "wide")
    ),
    "list --from redacted.json",
    "list --from xid.json",
    "list --summary --from xid.json",
    "events --from xid.json",
    "doctor --no-headers --from redacted.json",
    "fit -f pod.yaml --no-headers --from redacted.json",
    "conform --no-headers --demo --only registers",
    *(f"{command} --node gpu1,gpu2 --demo" for command in ("list", "plugins", "topology", "doctor", "fit -f pod.yaml")),
]
# Beside those that the documents and tables come with.
EXITS = [
    "--version",
    "list --no-such-flag --demo",
    "watch --from scripted.json",
    "list --from missing.json",
    "list gpu --direct --demo",
    "doctor --fail-on never --from dead-plugin.json",
    "checkpoint verify --from redacted.json",
    "list --unhealthy --exit-code --from xid.json",
    "list --unhealthy --exit-code --from lost-access.json",
    "doctor --brief --from xid.json",
    "diff xid.json xid.json",
    "checkpoint diff busy.txt busy.txt --from scripted.json",
]


def manifest(name: str, gpus: int, resource: str = "nvidia.com/gpu") -> str:
    limits = {resource: gpus, "cpu": 2, "memory": "1Gi"}
    spec = {"containers": [{"name": "main", "resources": {"limits": limits}}]}
    metadata = {"name": name, "namespace": "ml"}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}) + "\n"


def furnish(node: ScriptedNode):
    """What the demo lacks: CDI specs, a VFIO group, DRA, and a plugin in the registry. Returns the GPUs' plugin."""
    gpu, nic, pci = "example.com/gpu", "example.com/nic", node.root / "sys/bus/pci/devices"
    for number in range(3):
        write_function(pci, f"0000:3b:02.{number}", "vfio-pci", iommu_group=f"iommu_groups/{40 + number}")
    for group in (40, 77):
        node.write("dev/vfio/README", "").with_name(str(group)).symlink_to("../null")
    node.write("etc/cdi/gpu.json", json.dumps({"kind": gpu, "devices": [{"name": "0"}]}))
    node.write("var/run/cdi/gpu.yaml", f"kind: {gpu}\ndevices:\n- name: '2'\n")
    policies = "cpuManagerPolicy: static\nmemoryManagerPolicy: Static\ntopologyManagerPolicy: best-effort\n"
    node.write("var/lib/kubelet/config.yaml", f"kind: KubeletConfiguration\n{policies}")
    for name in ("cpu_manager_state", "memory_manager_state"):
        shutil.copy(RECORDINGS / "1.34.3/busy" / name, node.kubelet_root)
    node.write("var/lib/kubelet/dra_manager_state", dra_state())

    gpus = node.add_plugin(gpu, {f"gpu{number}": [number // 2] for number in range(4)})
    node.add_plugin(nic, {"0000:3b:02.0": [0], "0000:3b:02.1": [0]})
    info = ("DevicePlugin", "example.com/fuse", "")
    node.add_plugin("example.com/fuse", {"fuse0": None}, directory=node.registry, info=info)

    def cdi(number: int) -> bytes:
        return field(5, field(1, f"{gpu}={number}"))

    claimed = field(1, field(1, f"{gpu}=0")) + field(2, "dra.example.com") + field(3, "pool") + field(4, "gpu-0")
    claim = field(5, field(1, "class") + field(2, "one-gpu") + field(3, "default") + field(4, claimed + field(5, "s")))
    pinned = field(3, 1) + field(3, 9) + field(4, field(1, "memory") + field(2, 100 << 20) + field(3, field(1, b"")))
    whole = env("A", "b") + mount("/doc", "/usr/share/doc") + device("/dev/null") + cdi(0) + cdi(2)
    whole += field(4, field(1, "note") + field(2, "text"))
    node.add_pod("train", {"main": {gpu: ["gpu0", "gpu2"]}}, uid=TRAIN_UID, response=whole, more=claim + pinned)
    node.add_pod("spec-gone", {"main": {gpu: ["gpu1"]}}, response=cdi(1))
    node.add_pod("same-group", {"main": {nic: ["0000:3b:02.0"]}}, response=device("/dev/vfio/40"))
    node.add_pod("renumbered", {"main": {nic: ["0000:3b:02.1"]}}, response=device("/dev/vfio/77"))
    return gpus


def dra_state() -> str:
    claimed = {"PoolName": "pool", "DeviceName": "gpu-0", "ShareID": "s", "CDIDeviceIDs": ["example.com/gpu=0"]}
    claim = {"ClaimUID": "uid-claim", "ClaimName": "one-gpu", "Namespace": "default", "PodUIDs": {TRAIN_UID: {}}}
    claim["DriverState"] = {"dra.example.com": {"Devices": [claimed]}}
    kind = {"kind": "DRACheckpoint", "apiVersion": "checkpoint.dra.kubelet.k8s.io/v1"}
    data = json.dumps({**kind, "ClaimInfoStateList": [claim]})
    return json.dumps({"Data": data, "Checksum": zlib.crc32(data.encode())})


def save_snapshot(command: Dpctl, path: Path, *options: str) -> None:
    """As the release wrote it, except that messages name /host in place of a temporary folder of this machine."""
    text = command("snapshot", "-", *options, env={"DPCTL_NODE_NAME": "node1", "TMPDIR": "/tmp"}).stdout
    snapshot = json.loads(re.sub(r"/tmp/[\w-]+", "/host", text))
    captured = json.dumps(snapshot["captured"], sort_keys=True, separators=(",", ":"))
    snapshot["digest"] = f"sha256:{hashlib.sha256(captured.encode()).hexdigest()}"
    path.write_text(json.dumps(snapshot, indent=1) + "\n")


def save_inputs(inputs: Path) -> None:
    def paste(name: str, files) -> None:
        (inputs / name).write_text("".join(f"{file.read_text()}\n" for file in files))

    (inputs / "pod.yaml").write_text(manifest("small", 1))
    pods = [manifest("small", 1), manifest("large", 4), manifest("scripted", 1, "example.com/gpu")]
    (inputs / "pods.yaml").write_text("---\n".join(pods))
    for name, options in DEMO_SNAPSHOTS.items():
        save_snapshot(Dpctl(), inputs / f"{name}.json", "--demo", *options.split())
    with tempfile.TemporaryDirectory(dir="/tmp") as root, ScriptedNode(Path(root)) as node:
        gpus, version = furnish(node), ("--kubelet-version", "1.34.3")
        node.stale_socket(node.plugin_dir / "old.sock")
        save_snapshot(node.dpctl, inputs / "scripted.json", *version)
        (node.plugin_dir / "old.sock").unlink()
        paste("busy.txt", [node.checkpoint_path, *sorted(node.kubelet_root.glob("*_state"))])
        node.fail_device(gpus, "gpu3")
        node.checkpoint_path.write_bytes(off_by_one(node.checkpoint_path.read_bytes()))
        save_snapshot(node.dpctl, inputs / "scripted-direct.json", "--direct", *version)
    paste("fresh.txt", [*(RECORDINGS / "1.34.3/idle").iterdir(), *sorted((RECORDINGS / "1.34.3/fresh").iterdir())])


def laid_out(value, indent: str = "") -> str:
    """JSON with one fact or one short record on a line."""
    flat = json.dumps(value)
    if not isinstance(value, dict | list) or len(flat) <= 200:
        return flat
    inner = indent + " "
    if isinstance(value, dict):
        lines, brackets = [f"{json.dumps(key)}: {laid_out(each, inner)}" for key, each in value.items()], "{}"
    else:
        lines, brackets = [laid_out(each, inner) for each in value], "[]"
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{brackets[1]}"


def record(name: str) -> None:
    release = Path(__file__).with_name(name)
    if name != dpctl.__version__ or release.exists():
        sys.exit(f"only the installed release, {dpctl.__version__}, can be recorded, and only once")
    (release / "inputs").mkdir(parents=True)
    save_inputs(release / "inputs")
    snapshots = sorted(path.stem for path in (release / "inputs").glob("*.json"))
    files = {
        "commands": command_facts(),
        "library": library_facts(depth=1),
        "metrics": metric_facts(release),
        "exits": {command: run(release, command).returncode for command in EXITS},
        "documents": {title: document_facts(release, commands) for title, commands in DOCUMENTS.items()},
        "events": event_keys(),
        "unanswered": unanswered_keys(),
        "tables": {command: table_facts(release, command) for command in TABLES},
        "snapshots": {each: asyncio.run(snapshot_facts(release, each)) for each in snapshots},
    }
    for title, facts in files.items():
        (release / f"{title}.json").write_text(laid_out(facts) + "\n")


if __name__ == "__main__":
    record(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
