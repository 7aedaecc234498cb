"""RDMA ports, counters, ACS and like devices, read from a tree of files."""

import os
import re
import struct
from dataclasses import replace

import pytest

from dpctl.actions.capture import capture
from dpctl.settings import Settings
from dpctl.subjects.health.sources import COUNTERS, DAMAGE, PORTS
from tests.harness.captures import BuiltNode
from tests.harness.kernel_log import add_to_log, pcie_error, recovery, write_log
from tests.harness.links import first
from tests.harness.pcie import AMD_GPU, NVIDIA_GPU, RDMA_NIC, Board, rdma
from tests.harness.running import Dpctl
from tests.harness.wire import device

NIC, SHARED = "example.com/rdma", "rdma/hca"
UP = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}
ADAPTERS = [f"0000:{0x20 + number:02x}:00.0" for number in range(4)]


def set_port(root, number: int, port=1, **files) -> None:
    for name, text in files.items():
        path = root / f"sys/bus/pci/devices/{ADAPTERS[number]}/infiniband/mlx5_{number}/ports/{port}/{name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")


def plug_adapters(root) -> Board:
    """All under one switch."""
    board = Board(root)
    for number, address in enumerate(ADAPTERS):
        board.plug(f"10 10:01.0 11:00.0 12:0{number}.0 {address}", RDMA_NIC, **rdma(f"mlx5_{number}"))
        set_port(root, number, **UP)
    return board


@pytest.fixture
def built(folder):
    node = BuiltNode(folder)
    node.board = plug_adapters(folder)
    return node


def offer(node, count=4, *, held=1) -> None:
    node.add_plugin(NIC, dict.fromkeys(ADAPTERS[:count], (0,)))
    node.add_pod("train", {"main": {NIC: ADAPTERS[:held]}})


def share(node, *numbers: int) -> None:
    node.add_plugin(SHARED, {"0": None, "1": None})
    files = [f"/dev/infiniband/uverbs_mlx5_{each}" for each in numbers]
    (node.root / "dev/infiniband").mkdir()
    for path in files:
        os.mkfifo(node.root / path[1:])
    node.add_pod("train", {"main": {SHARED: ["0"]}}, response=b"".join(map(device, files)))


def found(node) -> list[tuple]:
    return [
        (each.code, each.severity, each.subject)
        for each in node.diagnose().findings
        if each.code != "device-not-advertised"
    ]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (DOWN, "is DOWN (Polling): it finds no peer"),
        ({"state": "2: INIT"}, "is INIT (LinkUp): its link is up, and no subnet manager"),
        (DOWN | {"phys_state": "3: Disabled"}, "it is turned off"),
        (DOWN | {"phys_state": "9: <unknown>"}, "it carries no traffic"),
    ],
)
def test_a_held_port_that_is_not_active_names_its_pod_and_the_meaning(built, files, words):
    offer(built)
    set_port(built.root, 0, **files)
    assert found(built) == [("port-down", "error", "mlx5_0")]
    assert words in first(built) and "pod default/train uses it" in first(built)


def test_one_that_is_only_offered_is_a_warning_and_an_uncabled_one_is_not_even_asked(built):
    offer(built, 3)
    set_port(built.root, 2, **DOWN)
    set_port(built.root, 3, **DOWN)
    assert found(built) == [("port-down", "warning", "mlx5_2")]
    assert [each["device"] for each in built.listed()["ports"]] == ["mlx5_0", "mlx5_1", "mlx5_2"]


def test_a_shared_plugins_ports_are_those_in_its_answers_and_all_its_ids_are_in_trouble(built):
    share(built, 0, 1)
    set_port(built.root, 3, **DOWN)
    assert found(built) == []
    set_port(built.root, 1, **DOWN)
    assert found(built) == [("port-down", "error", "mlx5_1")]
    assert [each["trouble"] for each in built.listed()["devices"]] == ["port mlx5_1 is DOWN (Polling)"] * 2


def link_lines(number: int, *states: str, at=3000) -> list[tuple]:
    return [
        (at + place, f"mlx5_core {ADAPTERS[number]} ib{number}: Link {each}", 6) for place, each in enumerate(states)
    ]


@pytest.mark.parametrize(("states", "is_faulty"), [(["down"], False), (["down", "up", "down"], True)])
def test_without_any_plugin_only_a_port_that_has_been_up_counts(built, states, is_faulty):
    set_port(built.root, 1, **DOWN)
    write_log(built.root, *link_lines(1, *states))
    assert found(built) == [("port-down", "warning", "mlx5_1")] * is_faulty


def test_the_cable_is_evidence_and_flaps_count_only_while_they_are_recent(built):
    offer(built)
    write_log(built.root, *link_lines(0, *["up", "down"] * 3, "up", at=100))
    assert found(built) == []
    cable = f"mlx5_core {ADAPTERS[0]}: Port module event[error]: module 0, Cable error, Bad or shorted cable/module"
    write_log(built.root, *link_lines(0, *["up", "down"] * 3, "up"), (3010, cable, 3))
    assert "went down 3 times within an hour" in first(built) and "Bad or shorted cable" in first(built)


def test_a_second_port_of_one_function_may_be_spare(built):
    offer(built)
    set_port(built.root, 0, port=2, **DOWN)
    assert found(built) == []


def test_a_state_that_cannot_be_read_is_no_all_clear(built):
    offer(built)
    (built.root / f"sys/bus/pci/devices/{ADAPTERS[0]}/infiniband/mlx5_0/ports/1/state").unlink()
    assert found(built) == [] and "state of mlx5_0" in built.diagnose().coverage.failures[0].cause


def test_a_slow_port_among_its_like_but_not_a_storage_card(built):
    offer(built)
    set_port(built.root, 0, rate="200 Gb/sec (2X NDR)")
    assert "runs at 200 Gb/s, and 3 like ports at 400; pod default/train uses it" in first(built)
    built.board.set(ADAPTERS[0], "infiniband/mlx5_0/board_id", "MT_STORAGE")
    assert found(built) == []


def test_a_nics_slow_link_but_not_an_idle_gpus(built):
    offer(built)
    gpus = [built.board.plug(f"30 30:0{each}.0 3{each + 1}:00.0", NVIDIA_GPU) for each in range(2)]
    for path in (built.root / "sys/bus/pci/devices").iterdir():
        for name in ("current_link_speed", "max_link_speed"):
            (path / name).write_text("32.0 GT/s PCIe\n")
    for address in (ADAPTERS[1], gpus[0]):
        built.board.set(address, "current_link_speed", "8.0 GT/s PCIe")
    [slow] = [each for each in built.diagnose().findings if each.code == "link-degraded"]
    assert slow.subject == ADAPTERS[1] and "runs at 8 GT/s instead of 32 GT/s" in slow.message


def test_a_counter_that_is_full_is_a_remark(built, monkeypatch):
    offer(built)
    monkeypatch.setattr("time.sleep", lambda _: None)
    set_port(built.root, 0, **{"counters/link_downed": 255})
    assert found(built) == [("link-errors-growing", "info", ADAPTERS[0])]


def test_counters_matter_by_their_growth_and_are_read_only_for_a_held_port(built, monkeypatch):
    offer(built)
    for number in (0, 1):
        set_port(built.root, number, **{"counters/symbol_error": 500, "counters/link_downed": 2})
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert found(built) == []
    assert built.capture()[COUNTERS].value.totals == {ADAPTERS[0]: {"symbol_error": 500, "link_downed": 2}}
    monkeypatch.setattr("time.sleep", lambda _: set_port(built.root, 0, **{"counters/symbol_error": 507}))
    assert "symbol_error was 500, and grew by 7" in first(built)


def test_a_fatal_pcie_error_up_the_path_outlasts_the_log_unless_that_tells_more(built):
    offer(built)
    built.board.set("12:00.0", "aer_dev_fatal", "DLP 1\nTOTAL_ERR_FATAL 1")
    built.board.set("12:01.0", "aer_dev_fatal", "DLP 0\nTOTAL_ERR_FATAL 0")
    assert found(built) == [("device-damaged", "warning", "0000:12:00.0")]
    assert "above NIC mlx5_0" in first(built) and built.listed()["devices"][0]["trouble"]
    write_log(
        built.root, (5, pcie_error("0000:12:00.0", "Uncorrected (Fatal)")), (6, recovery("0000:12:00.0", "successful"))
    )
    assert found(built) == []


def test_a_root_port_counts_the_fatal_errors_that_the_devices_below_it_do_not(built):
    offer(built)
    built.board.set("10:01.0", "aer_rootport_total_err_fatal", 1)
    assert found(built) == [("device-damaged", "warning", "0000:10:01.0")]
    built.board.set(ADAPTERS[1], "aer_dev_fatal", "TOTAL_ERR_FATAL 1")
    assert found(built) == [("device-damaged", "warning", ADAPTERS[1])]


@pytest.mark.parametrize(
    ("name", "text", "severity"),
    [
        ("ras/umc_err_count", "ue: 2\nce: 0", "error"),
        ("ras/aca_gfx", "ue: 1\nce: 0\nde: 0", "error"),
        ("ras/umc_err_count", "ue: 0\nce: 0\nde: 1", "warning"),
        ("ras/umc_err_count", "ue: 0\nce: 90", None),
        ("ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : F", "error"),
        ("ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : P", "warning"),
        ("ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R", None),
    ],
)
def test_amds_counts_are_read_only_where_it_is_offered(built, name, text, severity):
    address = built.board.plug("30 30:01.0 31:00.0", AMD_GPU, xgmi_error=1)
    built.board.set(address, name, text)
    assert not [path for path in built.capture()[DAMAGE].raw.texts if "/ras/" in path]
    built.add_plugin("amd.com/gpu", {address: [0]})
    assert [each[1] for each in found(built) if each[0] == "device-damaged"] == [severity] * bool(severity)
    assert not [path for path in built.capture()[DAMAGE].raw.texts if "xgmi_error" in path]


@pytest.mark.parametrize("folder_name", ["sys/class/habanalabs/hl0", "sys/bus/pci/devices/0000:31:00.0"])
@pytest.mark.parametrize(
    ("status", "is_faulty"),
    [("Operational", False), ("in reset after device release", False), ("needs reset", True), ("Malfunction", True)],
)
def test_gaudis_status(built, folder_name, status, is_faulty):
    address = built.board.plug("30 30:01.0 31:00.0", ("0x1da3", "0x120000", "habanalabs"))
    built.add_plugin("habana.ai/gaudi", {"AN1234": [0]})
    built.write(f"{folder_name}/status", status)
    built.write(f"{folder_name}/pci_addr", address)
    assert found(built) == [("device-damaged", "error", address)] * is_faulty


def test_neurons_ecc_names_the_pod_that_was_given_its_file(built):
    built.board.plug("30 30:01.0 31:00.0", ("0x1d0f", "0x088000", "neuron-driver"))
    built.add_plugin("aws.amazon.com/neuron", {"a": [0], "b": [0]})
    os.mkfifo(built.root / "dev/neuron0")
    built.add_pod("infer", {"main": {"aws.amazon.com/neuron": ["a"]}}, response=device("/dev/neuron0"))
    built.write("sys/devices/virtual/neuron_device/neuron0/stats/hardware/mem_ecc_uncorrected", "3")
    assert "neuron0 counts 3 uncorrected memory errors; pod default/infer uses it" in first(built)


def set_acs(node, port: str, control: int, size=4096) -> None:
    """Behind another capability."""
    config = bytearray(4096)
    struct.pack_into("<I", config, 0x100, 0x148 << 20 | 0x0001)
    struct.pack_into("<IHH", config, 0x148, 0x000D, 0x5F, control)
    (node.root / f"sys/bus/pci/devices/0000:{port}/config").write_bytes(config[:size])


@pytest.mark.parametrize(
    ("port", "control", "size", "is_faulty"),
    [
        ("12:00.0", 0x1D, 4096, True),
        ("12:07.0", 0x1D, 4096, True),
        ("12:00.0", 0x01, 4096, False),
        ("12:00.0", 0x5D, 4096, False),
        ("12:03.0", 0x1D, 4096, False),
        ("12:00.0", 0x1D, 64, False),
    ],
)
def test_acs_matters_only_between_a_gpu_and_an_adapter_for_pods(built, port, control, size, is_faulty):
    gpu = built.board.plug("10 10:01.0 11:00.0 12:07.0 31:00.0", ("0x1111", "0x030200", "gpu"))
    built.add_plugin("example.com/gpu", {gpu: [0]})
    built.add_plugin(NIC, {ADAPTERS[0]: [0]})
    built.add_pod("train", {"main": {NIC: ADAPTERS[:1], "example.com/gpu": [gpu]}})
    set_acs(built, port, control, size)
    assert found(built) == [("acs-redirects", "warning", "acs")] * is_faulty
    assert not built.diagnose().coverage.failures


@pytest.mark.parametrize(("model", "path"), [("0xc030", "PIX"), ("0x1234", "PXB")])
def test_a_switch_that_shows_as_two_levels_is_one_and_needs_no_kubelet(folder, model, path):
    board = Board(folder)
    board.plug("10 10:01.0 11:00.0 12:00.0 13:00.0 14:00.0 15:00.0", NVIDIA_GPU)
    board.plug("10 10:01.0 11:00.0 12:04.0 16:00.0 17:00.0 18:00.0", RDMA_NIC)
    for bridge in ("11:00.0", "12:00.0", "12:04.0", "13:00.0", "14:00.0", "16:00.0", "17:00.0"):
        board.set(bridge, "vendor", "0x1000")
        board.set(bridge, "device", model)
    (folder / "proc/driver/nvidia/gpus").mkdir(parents=True)
    assert [each["path"] for each in Dpctl(options=["--host-root", folder]).json("topology", "--pci")["pciPaths"]] == [
        path
    ]


def test_every_command_shows_a_port_that_goes_down(node, tmp_path):
    plug_adapters(node.root)
    node.add_plugin(NIC, dict.fromkeys(ADAPTERS, (0,)))
    node.add_pod("train", {"main": {NIC: ADAPTERS[:1]}})
    set_port(node.root, 0, **{"counters/link_downed": 0})
    write_log(node.root, *link_lines(0, "up"))
    assert "4 NICs, 4 ports and 1 pod" in node.dpctl("doctor").stdout
    node.dpctl("snapshot", tmp_path / "a.json")
    with node.dpctl.watch() as watch:
        set_port(node.root, 0, **DOWN, **{"counters/link_downed": 1})
        add_to_log(node.root, *link_lines(0, "down", at=3500))
        assert watch.expect("port")["reason"] == "mlx5_0 is DOWN (Polling)"
    node.dpctl("snapshot", tmp_path / "b.json")
    changes = Dpctl()("diff", tmp_path / "a.json", tmp_path / "b.json", exits=1).stdout
    assert (
        "port mlx5_0: ACTIVE at 400 Gb/s -> DOWN (Polling)" in changes
        and f"link_downed of {ADAPTERS[0]}: 0 -> 1" in changes
    )
    saved = Dpctl(options=["--from", tmp_path / "b.json"])
    assert re.search(r"mlx5_0 +\S+ +DOWN +Polling", saved("list", "-o", "wide").stdout)
    assert "ACTIVE at 400 Gb/s" in saved("topology", "--pci").stdout
    assert "mlx5_0 is DOWN (Polling), InfiniBand" in saved("describe", "device", "mlx5_0", exits=1).stdout
    saved("list", "--unhealthy", "--exit-code", exits=1)
    metrics = saved("metrics").stdout
    assert re.search(r'dpctl_port_active{.*"mlx5_0".*} 0', metrics) and 'counter="link_downed"} 1' in metrics


async def test_a_command_that_goes_on_does_not_ask_the_firmware_each_time(node):
    plug_adapters(node.root)
    going_on = Settings(host_root=str(node.root), resting={})
    await capture(going_on, [PORTS])
    set_port(node.root, 0, **DOWN)
    states = [
        (await capture(each, [PORTS]))[PORTS].value[ADAPTERS[0]][0].state
        for each in (going_on, replace(going_on, resting=None))
    ]
    assert states == ["ACTIVE", "DOWN"]
