"""`verify` predicts, then a real kubelet starts on the same files. Its log must give the expected cause."""

import copy
import json

import pytest

from tests.harness.real_node import PINNING, RealNode, container, pod
from tests.harness.running import DPCTL, RECORDINGS
from tests.harness.state_edits import as_lists, cut, edited, first, off_by_one, pretty, signed

GPU = "example.com/gpu"
NAMES = {
    "device": "device-plugins/kubelet_internal_checkpoint",
    "cpu": "cpu_manager_state",
    "memory": "memory_manager_state",
    "dra": "dra_manager_state",
}
FORGOT, DROPPED = "Continue after failing to read checkpoint file", "unmarshal allocResp"
CORRUPT, MEMORY_DIFFERS, CPUS_DIFFER = (
    "checkpoint is corrupted",
    "machine state is different",
    "match with CPUs in state",
)
DRA = (RECORDINGS / "1.34.3/busy/dra_manager_state").read_bytes()


class Stopped:
    """A busy node whose kubelet is stopped, and can be tried again and again from the same state."""

    def __init__(self, node: RealNode, memory="1Gi"):
        self.node = node
        node.add_plugin(GPU, {"gpu0": [0], "gpu1": [1]})
        node.submit(pod("train", container("main", {GPU: 1, "cpu": 2, "memory": memory})))
        self.held = node.held_devices()
        node.stop_kubelet()
        self._config = copy.deepcopy(node.config)
        self.good = {
            kind: (node.root / name).read_bytes() for kind, name in NAMES.items() if (node.root / name).exists()
        }

    def prepare(self, files=None, config=None, machine=None):
        node = self.node
        for kind, name in NAMES.items():
            data = (files or {}).get(kind, lambda data: data)(self.good.get(kind, DRA if kind == "dra" else None))
            (node.root / name).unlink(missing_ok=True)
            if data is not None:
                (node.root / name).write_bytes(data)
        node.config = {key: value for key, value in {**self._config, **(config or {})}.items() if value is not None}
        node.write_config()
        node.set_machine(**machine or {})

    def predict(self) -> str:
        result = self.node.run(DPCTL, "checkpoint", "verify", "-o", "json")
        document = json.loads(result.stdout)
        effects = [file["effect"] for file in document["files"]]
        assert {each["code"] for each in document["skipped"]} <= {"checksum"}
        assert result.returncode == (set(effects) != {"none"})
        return min(effects, key=["exit", "forget", "forget-entry", "none"].index)

    def start(self) -> str:
        try:
            self.node.start_kubelet()
        except RuntimeError:
            return "exit"
        try:
            log = self.node.log()
            effect = "forget" if FORGOT in log else "forget-entry" if DROPPED in log else "none"
            assert self.node.held_devices() == (self.held if effect == "none" else set())
            return effect
        finally:
            self.node.stop_kubelet()


@pytest.fixture(scope="module", params=["1.34.3", "1.25.3"])
def stopped(request):
    with RealNode(request.param, config=PINNING) as node:
        yield Stopped(node)


def set_cpus(text):
    return lambda document: first(document["entries"]).update(main=text)


def table(document, node="0"):
    return document["machineState"][node]["memoryMap"]["memory"]


def block(document):
    return first(document["entries"])["main"][0]


def case(effect, cause="", *, repairable=False, config=None, machine=None, **files):
    """`effect` may be a pair: on 1.34, and on 1.25."""
    return effect, cause, repairable, {"files": files, "config": config, "machine": machine}


UNREADABLE = {
    "cut": (cut, "unexpected end of JSON", False),
    "empty": (lambda _: b"", "unexpected end of JSON", False),
    "zero-filled": (lambda data: bytes(len(data)), "invalid character", False),
    "trailing comma": (lambda data: data[:-1] + b",}", "invalid character", False),
    "bom": (lambda data: b"\xef\xbb\xbf" + data, "invalid character", True),
    "prompt after": (lambda data: data + b"root@node1:~# ", "invalid character", True),
    "utf-16": (lambda data: data.decode().encode("utf-16"), "invalid character", True),
    "checksum": (off_by_one, CORRUPT, True),
    "checksum as text": (
        edited(lambda d: d.update({k: "1" for k in d if k.lower() == "checksum"})),
        "cannot unmarshal",
        False,
    ),
}
FATES = {"device": "forget", "cpu": "exit", "memory": "exit", "dra": ("exit", "none")}
CASES = {
    "untouched": case("none"),
    "pretty-printed": case("none", **dict.fromkeys(NAMES, pretty)),
    "other files missing": case("none", cpu=lambda _: None, memory=lambda _: None, dra=lambda _: None),
    **{
        f"{kind} {damage}": case(fate, cause, repairable=repairable, **{kind: edit})
        for kind, fate in FATES.items()
        for damage, (edit, cause, repairable) in UNREADABLE.items()
    },
    "device edited": case(
        "forget", CORRUPT, repairable=True, device=edited(lambda d: d["Data"]["RegisteredDevices"].clear())
    ),
    "device checksum 0": case("forget", CORRUPT, repairable=True, device=edited(lambda d: d.update(Checksum=0))),
    "device list generation": case(("forget", "none"), "cannot unmarshal", repairable=True, device=signed(as_lists)),
    "device unwrapped": case(
        "forget",
        CORRUPT,
        repairable=True,
        device=lambda data: json.dumps(json.loads(edited(as_lists)(data))["Data"]).encode(),
    ),
    "device response": case(
        "forget-entry", DROPPED, device=signed(lambda d: d["Data"]["PodDeviceEntries"][0].update(AllocResp="Cgk="))
    ),
    "cpu checksum 0": case("none", cpu=edited(lambda d: d.update(checksum=0))),
    "cpu repeated key": case("none", cpu=lambda data: data[:-1] + b',"entries":{}}'),
    "cpu policy alone": case("none", cpu=lambda _: b'{"policyName":"static"}'),
    "cpu plus sign": case("none", cpu=signed(set_cpus("+1,9"))),
    "memory data key": case("exit", CORRUPT, memory=edited(lambda d: d.update(checksum=1, data="x"))),
    "cpu overlap": case("exit", "overlaps with default", cpu=signed(lambda d: d.update(defaultCpuSet="0-15"))),
    "cpu pool empty": case("exit", "cannot be empty", cpu=signed(lambda d: d.update(defaultCpuSet=""))),
    "cpu list": case("exit", "could not parse", cpu=signed(set_cpus("1, 9"))),
    "cpu lost": case("exit", CPUS_DIFFER, repairable=True, cpu=signed(lambda d: d.pop("entries"))),
    "cpu v1": case("exit", "not found in initial containers", cpu=signed(lambda d: d.update(entries={"abc": "1,9"}))),
    "cpu v3": case("exit", CORRUPT, cpu=signed(lambda d: d.update(podEntries={"u": {"cpuSet": "1,9"}}))),
    "cpu v4": case(
        "none",
        cpu=edited(
            lambda d: d.update(data=json.dumps({k: v for k, v in d.items() if k != "checksum"}), dataChecksum=1)
        ),
    ),
    "cpu policy": case("exit", "differs from state checkpoint", config={"cpuManagerPolicy": "none"}),
    "cpu policy turned on": case(
        "exit",
        "differs from state",
        repairable=True,
        cpu=lambda _: b'{"policyName":"none","defaultCpuSet":"","checksum":1353318690}',
    ),
    "cpu reserved is held": case("exit", "not all reserved cpus", config={"reservedSystemCPUs": "0-1"}),
    "cpu reserved is free": case("none", config={"reservedSystemCPUs": "0,7"}),
    "cpu reserved by quantity": case(
        "none", config={"reservedSystemCPUs": None, "kubeReserved": {"cpu": "1500m", "memory": "1Gi"}}
    ),
    "cpu reserved by larger quantity": case(
        "exit",
        "not all reserved cpus",
        config={"reservedSystemCPUs": None, "kubeReserved": {"cpu": "2001m", "memory": "1Gi"}},
    ),
    "cpus added": case("exit", CPUS_DIFFER, repairable=True, machine={"cores": 5}),
    "cpus removed": case("exit", CPUS_DIFFER, repairable=True, machine={"cores": 3}),
    "held cpus removed": case("exit", CPUS_DIFFER, machine={"cores": 2}),
    "memory checksum 0": case("exit", CORRUPT, repairable=True, memory=edited(lambda d: d.update(checksum=0))),
    "memory policy": case("exit", "differs from state checkpoint", config={"memoryManagerPolicy": "None"}),
    "memory total": case("exit", MEMORY_DIFFERS, repairable=True, machine={"gib": 15}),
    "huge pages": case("exit", MEMORY_DIFFERS, repairable=True, machine={"huge_pages": 8}),
    "memory reservation": case(
        "exit",
        MEMORY_DIFFERS,
        repairable=True,
        config={"reservedMemory": [{"numaNode": 1, "limits": {"memory": "1024Mi"}}]},
    ),
    "memory entry removed": case("exit", MEMORY_DIFFERS, memory=signed(lambda d: d.pop("entries"))),
    "memory free": case("exit", MEMORY_DIFFERS, memory=signed(lambda d: table(d).update(free=1))),
    "memory cells": case("exit", MEMORY_DIFFERS, memory=signed(lambda d: d["machineState"]["1"].update(cells=[0, 1]))),
    "memory node": case("exit", "NUMA that does not exist", memory=signed(lambda d: block(d).update(numaAffinity=[5]))),
    "memory type": case("exit", "resource that does not exist", memory=signed(lambda d: block(d).update(type="x"))),
    "memory state empty": case("exit", "can not be empty", memory=signed(lambda d: d.update(machineState={}))),
    "memory file holds cpus": case(
        "exit", CORRUPT, memory=lambda _: b'{"policyName":"none","defaultCpuSet":"","checksum":1353318690}'
    ),
    "dra alpha format": case(
        ("exit", "none"), CORRUPT, dra=lambda _: b'{"version":"v1","entries":[],"checksum":4294967}'
    ),
}


@pytest.mark.parametrize(("effect", "cause", "repairable", "changes"), CASES.values(), ids=CASES)
def test_verify_predicts_the_start(stopped, effect, cause, repairable, changes):
    node = stopped.node
    effect = effect if isinstance(effect, str) else effect[node.minor < 34]
    stopped.prepare(**changes)
    assert (stopped.predict(), stopped.start()) == (effect, effect)
    if effect != "none":
        assert cause in node.log()
        stopped.prepare(**changes)
        advice = node.dpctl("checkpoint", "verify", exits=1).stdout
        assert ("--write`, which keeps" in advice) == repairable
        node.dpctl("checkpoint", "repair", "--write", exits=0 if repairable else 3)
        if repairable:
            assert (stopped.predict(), stopped.start()) == ("none", "none")


def test_strict_reservation():
    with RealNode(config=PINNING) as node:
        stopped = Stopped(node)
        stopped.prepare(config={"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}})
        assert (stopped.predict(), stopped.start()) == ("exit", "exit")
        stopped.node.dpctl("checkpoint", "repair", "--write")
        assert (stopped.predict(), stopped.start()) == ("none", "none")


@pytest.mark.parametrize(
    ("version", "effect"), [("1.22.4", "forget"), ("1.23.6", "none"), ("1.30.3", "none"), ("1.31.4", "forget")]
)
def test_which_kubelets_convert_the_list_generation(version, effect):
    with RealNode(version) as node:
        stopped = Stopped(node)
        stopped.prepare({"device": signed(as_lists), "dra": lambda _: None})
        assert (stopped.predict(), stopped.start()) == (effect, effect)


@pytest.mark.parametrize(("version", "effect"), [("1.31.4", "exit"), ("1.32.3", "none")])
def test_which_kubelets_mind_how_memory_is_spread(version, effect):
    def shift(document):
        for node, amount in (("0", -1024), ("1", 1024)):
            table(document, node)["reserved"] += amount
            table(document, node)["free"] -= amount

    with RealNode(version, config=PINNING) as node:
        stopped = Stopped(node, memory="20Gi")
        stopped.prepare({"memory": signed(shift)})
        assert (stopped.predict(), stopped.start()) == (effect, effect)
