"""What a container really has, and who uses a device, on values. tests/test_vm_containers.py has a real kernel's."""

import random
import struct
from dataclasses import replace

import pytest

from dpctl.capture import Reading
from dpctl.checkpoint.cpus import CpuEntry, encode_cpu_state
from dpctl.model.host import ContainerVariable
from dpctl.model.processes import (
    ContainerFile,
    Credentials,
    DeviceNumber,
    DeviceProgram,
    DeviceRules,
    DeviceUse,
    OpenDevices,
    Scope,
)
from dpctl.node.join import join
from dpctl.subjects.containers.device_rules import mode_allows, program_allows
from dpctl.subjects.containers.read.cgroups import allowed_devices, with_numbered_classes
from dpctl.subjects.containers.read.proc import parse_cgroup, parse_mounts, processes_unseen
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES, DEVICE_USE, RUNNING_CONTAINERS
from dpctl.subjects.machine.topology import placements
from tests.harness.captures import BuiltNode, host_gpu
from tests.harness.machine import gpu_uuid
from tests.harness.running import Dpctl
from tests.harness.scripted_node import ScriptedNode
from tests.harness.wire import device, env

GPU, VARIABLE = "nvidia.com/gpu", "NVIDIA_VISIBLE_DEVICES"
FIRST, SECOND = "/dev/nvidia0", "/dev/nvidia1"
UID, ID = "0b5c7a1e-59c2-4d43-9d0e-2f6b1c8a7e30", "ab" * 32
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"


@pytest.fixture
def node():
    built = BuiltNode()
    built.host_devices = [host_gpu(0), host_gpu(1)]
    built.add_plugin(GPU, {gpu_uuid(n): [0] for n in range(2)})
    return built


def train(node, response=None, gpus=(0,)):
    ids = [gpu_uuid(number) for number in gpus]
    return node.add_pod("train", {"main": {GPU: ids}}, response=response or env(VARIABLE, ",".join(ids)))


def accesses(node):
    return [each.access for container in join(node.capture()).containers for each in container.devices]


def summary(node):
    return [(each.code, each.severity) for each in node.diagnose().findings]


def shown_skips(node):
    diagnosis = node.diagnose()
    return {each.code for each in diagnosis.skipped if each not in diagnosis.expected_skips}


@pytest.mark.parametrize(
    ("line", "unit", "below"),
    [
        (f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/cri-containerd-{ID}.scope", "cri-containerd-", ""),
        (f"0::/../../{SLICE}/crio-{ID}.scope/container", "crio-", "/container"),
        (f"0::/kubepods/burstable/pod{UID}/{ID}", "", ""),
        (f"0::/kubepods/pod{UID}/crio-{ID}", "crio-", ""),
        (f"5:cpu:/\n4:devices:/kubepods/pod{UID}/{ID}\n0::/", "", ""),
        (f"0::/kubepods/pod{'1' * 32}/{'c' * 64}/kubelet/kubepods/pod{UID}/{ID}", "", ""),
    ],
)
def test_a_containers_cgroup_under_each_runtime_and_driver(line, unit, below):
    cgroup = parse_cgroup(f"{line}\n")
    assert (cgroup.pod_uid, cgroup.id, cgroup.unit.removesuffix(".scope"), cgroup.below) == (UID, ID, unit + ID, below)


def test_cgroups_that_are_no_containers():
    assert parse_cgroup(f"0::/{SLICE}/crio-conmon-{ID}.scope\n")[:2] == (UID, None)
    assert parse_cgroup(f"0::/system.slice/docker-{ID}.scope\n") is None


def test_a_container_is_known_by_its_own_termination_log():
    own = f"1 2 8:1 /var/lib/kubelet/pods/{UID}/containers/main/1a2b /dev/termination-log rw - ext4 /dev/sda1 rw\n"
    others = f"1 2 8:1 /pods/{'1' * 32}/containers/x/1 /host/var/lib/kubelet/pods/1/x rw - ext4 /dev/sda1 rw\n"
    assert parse_mounts(own + others)[:4] == (UID, "main", False, False)
    assert parse_mounts(own.replace("1a2b", "1a2b//deleted")).pod_is_removed and parse_mounts(others) is None


def test_systemds_list_with_a_reset_and_classes():
    unit = "DeviceAllow=/dev/char/1:1 rw\nDevicePolicy=strict\nDeviceAllow=\nDeviceAllow=char-nvidia* rw\n"
    devices = "Character devices:\n136 pts\n195 nvidia\n509 nvidia-uvm\n\nBlock devices:\n  8 nvidia\n"
    assert list(with_numbered_classes(allowed_devices(unit), devices)) == ["char-195 rw", "char-509 rw"]
    assert allowed_devices("[Scope]\nDelegate=yes\n") is None


@pytest.mark.parametrize(
    ("mode", "user", "is_allowed"),
    [
        (0o660, Credentials(1000, (1000,), False), False),
        (0o660, Credentials(1000, (1000, 44), False), True),
        (0o660, Credentials(1000, (1000,), True), True),
        (0o066, Credentials(0, (0,), False), False),
        (0o444, Credentials(1000, (1000,), False), True),
    ],
)
def test_a_files_mode(mode, user, is_allowed):
    assert mode_allows(ContainerFile(None, mode, 0, 44), user, "rw") is is_allowed


def program(*instructions):
    return b"".join(struct.pack("<BBhi", *each) for each in instructions).hex()


def test_a_program_whose_constants_are_hidden_and_those_that_are_not_understood():
    number, secret = DeviceNumber("c", 195, 0), 0x5EC12E7
    hidden = [(0x61, 0x12, 4, 0), (0xB7, 11, 0, 195 ^ secret), (0xA7, 11, 0, secret), (0x5D, 0xB2, 2, 0)]
    code = program(*hidden, (0xB4, 0, 0, 1), (0x95, 0, 0, 0), (0xB4, 0, 0, 0), (0x95, 0, 0, 0))
    assert [program_allows(code, each, "rw") for each in (number, replace(number, major=226))] == [True, False]
    call, loop = program((0xB7, 0, 0, 1), (0x85, 0, 0, 5), (0x95, 0, 0, 0)), program((0x05, 0, -1, 0))
    assert [program_allows(each, number, "r") for each in (call, loop, "", "zz", code[:-2])] == [None] * 5


def test_any_bytes_as_a_program_give_an_answer():
    rng, opcodes = random.Random(3), bytes.fromhex("05185455 5d616974 95b4b7bc af1d6785")
    for _ in range(2000):
        steps = [
            (rng.choice(opcodes), rng.choice((0, 2, 18)), rng.randrange(3), rng.randrange(-2, 99)) for _ in range(6)
        ]
        assert program_allows(program(*steps), DeviceNumber("c", 1, 3), "rw") in (True, False, None)


def test_rules_that_are_not_understood_are_unknown_and_shown(node):
    node.run_container(train(node), {FIRST: 0}, rules=DeviceRules(programs=(DeviceProgram("", ""),)))
    assert (accesses(node), summary(node), shown_skips(node)) == (["unknown"], [], {"device-access-lost"})


def test_a_sandbox_and_a_container_that_has_ended_are_unknown_quietly(node):
    uid = train(node)
    assert (accesses(node), summary(node), shown_skips(node)) == (["unknown"], [], set())
    node.run_container(uid, None, opaque_because="it runs in a sandbox or a virtual machine")
    assert (accesses(node), summary(node), shown_skips(node)) == (["unknown"], [], set())


def test_each_id_is_judged_by_its_own_file_and_all_by_a_control_file(node):
    uid = train(node, device(FIRST) + device(SECOND) + device("/dev/nvidiactl"), gpus=(0, 1))
    node.run_container(uid, {FIRST: 0, "/dev/nvidiactl": 255})
    assert accesses(node) == ["ok", "missing"]
    node.run_container(uid, {FIRST: 0, SECOND: 1})
    assert accesses(node) == ["missing", "missing"]


def test_two_gpus_of_one_container_may_swap(node):
    node.run_container(train(node, gpus=(0, 1)), {FIRST: 1, SECOND: 0})
    assert accesses(node) == ["ok", "ok"]


def test_a_drm_device_needs_only_its_render_node(node):
    node.add_plugin("example.com/gpu", {"a": [0]})
    response = device("/dev/dri/card0") + device("/dev/dri/renderD128") + device("/dev/infiniband/issm0")
    uid = node.add_pod("draw", {"main": {"example.com/gpu": ["a"]}}, response=response)
    node.host_files["/dev/dri/renderD128"] = DeviceNumber("c", 195, 128)
    node.run_container(uid, {"/dev/dri/renderD128": 128})
    assert accesses(node) == ["ok"]


@pytest.mark.parametrize(("value", "words"), [("none", f"{VARIABLE}=none"), (gpu_uuid(0), "no hook")])
def test_why_a_file_is_absent(node, value, words):
    node.run_container(uid := train(node), {})
    node.readings[CONTAINER_VARIABLES] = Reading((ContainerVariable(uid, "main", VARIABLE, value),))
    assert words in node.doctor()["device-not-in-container"]["message"]


def test_a_remedy_is_printed_only_where_it_works(node):
    def commands(*names):
        programs = tuple(DeviceProgram(name, program((0xB7, 0, 0, 0), (0x95, 0, 0, 0))) for name in names)
        node.run_container(uid, {FIRST: 0}, rules=DeviceRules(programs=programs), scope=Scope("a b.scope", ()))
        return node.doctor()["device-access-lost"]["commands"]

    uid = train(node)
    assert commands("sd_devices") == ["systemctl set-property --runtime 'a b.scope' 'DeviceAllow=/dev/char/195:0 rw'"]
    assert commands("sd_devices", "") == []


def test_a_privileged_container_is_not_at_risk(node):
    node.run_container(train(node), {FIRST: 0}, scope=Scope("a.scope", ()), is_privileged=True)
    assert accesses(node) == ["ok"]


def test_where_no_container_can_be_seen_the_risk_is_only_likely(node):
    train(node)
    node.config["cpuManagerPolicy"] = "static"
    node.readings[RUNNING_CONTAINERS] = Reading(error=processes_unseen())
    assert node.doctor()["device-access-at-risk"]["subject"] == "nvidia"
    assert shown_skips(node) >= {"device-access-lost", "device-wrong", "device-not-in-container"}


@pytest.mark.parametrize(
    ("value", "process", "expected"),
    [
        ("all", None, [("allocation-bypassed", "info")]),
        ("all", "dcgm-exporter", [("allocation-bypassed", "info")]),
        ("all", "python3", [("allocation-bypassed", "warning")]),
        (None, None, [("allocation-bypassed", "info")]),
        (None, "python3", [("allocation-bypassed", "warning")]),
    ],
)
def test_a_pod_that_asked_for_nothing_and_sees_every_gpu(node, value, process, expected):
    node.run_container(uid := node.add_pod("peek", {"main": {}}), {FIRST: 0, SECOND: 1})
    node.readings[CONTAINER_VARIABLES] = Reading((ContainerVariable(uid, "main", VARIABLE, value),) if value else ())
    node.users = [OpenDevices(900, process, (SECOND,), uid, "main")] if process else []
    assert summary(node) == expected


@pytest.mark.parametrize("user", ["a", "b"])
def test_one_containers_warning_is_not_hidden_by_anothers_remark(node, user):
    uid = node.add_pod("peek", {"a": {}, "b": {}})
    for name in ("a", "b"):
        node.run_container(uid, {FIRST: 0, SECOND: 1}, name=name)
    node.readings[CONTAINER_VARIABLES] = Reading(
        tuple(ContainerVariable(uid, name, VARIABLE, "all") for name in ("a", "b"))
    )
    node.users = [OpenDevices(900, "python3", (SECOND,), uid, user)]
    assert summary(node) == [("allocation-bypassed", "warning")]


def test_an_image_that_sets_the_variable_under_a_plain_runtime_sees_nothing(node):
    node.run_container(uid := node.add_pod("web", {"main": {}}), {})
    node.readings[CONTAINER_VARIABLES] = Reading((ContainerVariable(uid, "main", VARIABLE, "all"),))
    assert summary(node) == []


def test_users_that_are_normal(node):
    uid = train(node)
    node.users = [
        OpenDevices(900, "python3", (FIRST,), uid, "sidecar"),
        OpenDevices(901, "nvidia-persiste", (FIRST, SECOND)),
        OpenDevices(902, "python3", (SECOND,)),
        OpenDevices(903, "python3", ("/dev/nvidiactl",)),
    ]
    assert summary(node) == [] and [each.pid for each in join(node.capture()).use.on_driver] == [903]


def test_a_deleted_pods_process_on_a_gpu_that_looks_free(node):
    node.delete_pod(uid := train(node))
    node.users = [OpenDevices(900, "python3", (FIRST,), uid, "main")]
    finding = node.doctor()["device-used-without-grant"]
    assert "of deleted pod default/train" in finding["message"] and "kill 900" in finding["fix"]


def test_a_file_under_a_plain_id_is_that_ids_own_only_if_it_is_numbered(node):
    node.add_plugin("example.com/accel", {"a": [0]})
    node.add_pod("infer", {"main": {"example.com/accel": ["a"]}}, response=device("/dev/accel0") + device("/dev/kvm"))
    node.users = [OpenDevices(900, "python3", ("/dev/kvm",))]
    assert summary(node) == []
    node.users = [OpenDevices(900, "python3", ("/dev/accel0",))]
    assert node.doctor()["device-used-without-grant"]["subject"] == "example.com/accel/a"


def test_processes_that_cannot_be_looked_into_are_a_shown_skip(node):
    node.readings[DEVICE_USE] = Reading(DeviceUse(hidden=3))
    assert shown_skips(node) == {"device-used-without-grant"}


def test_alignment_goes_by_the_real_cpuset(node):
    uid = train(node)
    node.files["cpu"] = encode_cpu_state(2, "static", "0,3-7", [CpuEntry(uid, "main", "1-2")])
    assert [each.aligned for each in placements(join(node.capture()))] == [True]
    node.run_container(uid, {FIRST: 0}, cpus=(4, 5), memory_nodes=(0, 1))
    assert [(each.cpus, each.memory, each.aligned) for each in placements(join(node.capture()))] == [
        ((1,), None, False)
    ]


def test_describe_pod_in_the_demo():
    demo = Dpctl(options=["--scenario", "lost-access"])
    described = demo.json("describe", "pod", "train-1", "-n", "ml", exits=1)
    [container] = described["containers"]
    assert [each["access"] for each in container["devices"]] == ["denied", "denied", "ok"]
    assert (container["pid"], container["memoryNodes"]) == (48213, [1])
    assert demo.json("describe", "pod", "ml/train-0")["findings"] == []
    assert "Did you mean ml/train-1?" in demo.fails("describe", "pod", "train-1", "-n", "lab")


def test_a_command_is_never_broken_across_lines():
    with Dpctl().terminal("doctor", "--scenario", "lost-access") as screen:
        assert screen.finish() == 1
    assert b".scope 'DeviceAllow=/dev/char/195:6 rw'\r\n" in screen.raw


def test_busy_as_a_check_before_an_upgrade():
    demo = Dpctl(options=["--scenario", "uninvited-user"])
    rows = demo("list", "gpu", "--busy", "--exit-code", "--no-headers", exits=1).stdout.splitlines()
    assert {row.split()[0] for row in rows} == {"nvidia.com/gpu", "nvidia.com/gpu.shared"}
    assert rows[2].split()[10] == "gpu_burn[73310]@host,python3[48213]@ml/train-1"
    assert demo("list", "kvm", "--busy", "--exit-code").stdout == ""
    assert "no resource gpus" in demo.fails("list", "gpus", "--busy", "--exit-code")


@pytest.mark.parametrize(("scenario", "busy"), [("dra", {0, 1, 4, 5}), ("dead-plugin", {0, 1, 4, 5, 7})])
def test_busy_takes_gpu_for_every_gpu_and_no_other_device(scenario, busy):
    listed = Dpctl().json("list", "gpu", "--busy", "--exit-code", "--scenario", scenario, exits=1)
    assert {each["index"] for each in listed["devices"]} == busy


def test_busy_cannot_answer_without_the_processes(folder):
    with ScriptedNode(folder) as scripted:
        scripted.add_plugin(GPU, {"gpu0": [0]})
        assert "nothing tells who has the devices open" in scripted.dpctl.fails("list", "--busy", "--exit-code")
