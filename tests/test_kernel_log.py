"""Which faults the lines of a kernel log amount to, and where the log is read from."""

import errno
import itertools
import re
from pathlib import Path

import pytest

from dpctl.errors import LeftOut, PermissionDenied, Unreadable
from dpctl.reading.host import Host
from dpctl.subjects.kernel_log.read import log as read
from dpctl.subjects.kernel_log.read import tail
from dpctl.subjects.kernel_log.read.log import read_kernel_log
from dpctl.vendors.nvidia_xids import XIDS
from tests.harness.kernel_log import UPTIME, add_to_log, pcie_error, recovery, write_log, xid
from tests.harness.machine import gpu_uuid
from tests.harness.running import PROJECT

GPU, CARD, PORT = "0000:18:00.0", "0000:81:00.0", "0000:80:00.0"
AMD, MLX = f"amdgpu {CARD}: amdgpu: ", f"mlx5_core {CARD}: "
TIMEOUT = f"{AMD}ring gfx_0.0.0 timeout, signaled seq=5, emitted seq=7"
FATAL = f"{MLX}poll_health:825:(pid 0): Fatal error 1 detected"
NVIDIA_LOADS = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.158.01"
DEAD_AT_LOAD = [
    f"NVRM: The NVIDIA GPU {GPU}",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
]


@pytest.fixture(params=["file", "klogctl"])
def parse(request, folder, monkeypatch):
    """Lines, a second apart unless they come with a time, in each of the log's two forms."""

    def parsed(*lines):
        timed = [each if isinstance(each, tuple) else (100 + place, each) for place, each in enumerate(lines)]
        if request.param == "file":
            write_log(folder, *timed)
        else:
            text = "".join(f"<{rest[0] if rest else 4}>[{at:12.6f}] {line}\n" for at, line, *rest in timed)
            pretend_kernel(monkeypatch, text.encode)
        return read_kernel_log(Host(str(folder)))

    return parsed


def pretend_kernel(monkeypatch, buffer):
    monkeypatch.setattr(Host, "is_this_machine", True)
    for module in (read, tail):
        monkeypatch.setattr(module, "kernel_buffer", lambda *_: buffer())


def denied(*_):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize(
    ("lines", "address", "gravity", "reason"),
    [
        ([xid(79), f"NVRM: GPU {GPU}: GPU has fallen off the bus."], GPU, "hardware", "Xid 79: the GPU has fallen off"),
        ([f"pcieport {PORT}: pciehp: Slot(6-1): Card not present"], PORT, "notice", "the card in slot 6-1"),
        ([f"NVRM: GPU {GPU}: GPU has fallen off the bus."], GPU, "hardware", "the GPU has fallen off the bus"),
        ([*DEAD_AT_LOAD, NVIDIA_LOADS], GPU, "hardware", "off the bus when the driver loaded"),
        (["\\x0a".join(DEAD_AT_LOAD)], GPU, "hardware", "off the bus when the driver loaded"),
        ([xid(95, mig=" GPU-I:05 GPU-CI:00")], GPU, "hardware", "be contained, in GPU instance 5"),
        (["NVRM: Xid (PCI:00000001:AB:00.0): 48, DBE"], "0001:ab:00.0", "hardware", "Xid 48"),
        ([xid(48).replace(" ", "\xa0")], GPU, "hardware", "Xid 48"),
        ([xid(48).replace(" ", "\\xc2\\xa0")], GPU, "hardware", "Xid 48"),
        ([xid(45, rest="Ch 01 caused by previous Xid 149")], GPU, "suspect", "cancelled after Xid 149"),
        ([xid(48), xid(45, rest="Ch 01 caused by previous Xid 48")], GPU, "hardware", "Xid 48"),
        ([xid(45, rest="Ch 01 caused by previous Xid 31")], GPU, "application", "Xid 45"),
        ([f"NVRM: GPU {GPU}: RmInitAdapter failed! (0x24:0x72:1)"], GPU, "suspect", "could not start the GPU"),
        ([f"NVRM: BAR1 is 0M @ 0x0 (PCI:{GPU})", NVIDIA_LOADS], GPU, "suspect", "no room for its memory"),
        ([*DEAD_AT_LOAD[:1], "NVRM: installed in this system is not supported by the"], GPU, "suspect", "not support"),
        (["NVRM: API mismatch: the client has the version 570.1.2, but"], "", "suspect", "libraries are 570.1.2,"),
        (["nvidia_uvm: disagrees about version of symbol a"], "", "suspect", "refused the module nvidia_uvm"),
        ([f"amdgpu: probe of {CARD} failed with error -2"], CARD, "suspect", "did not take the device (error -2)"),
        ([f"{MLX}probe with driver mlx5_core failed with error -110"], CARD, "suspect", "(error -110)"),
        ([xid(154, rest="changed from 0x0 (None) to 0x2 (Node Reboot Required)")], GPU, "hardware", "a reboot of"),
        (["Loading of unsigned module is rejected"], "", "notice", "no key of its own"),
        ([f"nvidia {GPU}: Direct firmware load for nvidia/1/gsp.bin failed"], GPU, "ungraded", "nvidia/1/gsp.bin"),
        ([f"nvidia-nvswitch1: SXid (PCI:{CARD}): 26006, SOE HALTED"], CARD, "hardware", "controller halted"),
        (
            [
                f"nvidia-nvswitch1: SXid (PCI:{CARD}): 11012, {each}"
                for each in ("Correctable, x", "Severity 0", "Data {0}")
            ],
            CARD,
            "notice",
            "non-fatal",
        ),
        ([f"{AMD}device lost from bus!"], CARD, "hardware", "off the bus"),
        ([f"{AMD}GPU reset end with ret = -19"], CARD, "hardware", "reset of the GPU failed"),
        ([f"{AMD}{{1}}poison is consumed by client 2"], CARD, "suspect", "damaged memory"),
        ([f"{AMD}RAS records:200 exceed threshold:128", f"{AMD}GPU reset(1) succeeded!"], CARD, "hardware", "replaced"),
        ([f"{MLX}health recovery flow aborted, PCI reads still not working"], CARD, "hardware", "did not recover"),
        ([f"{MLX}temp_warn:1:(pid 0): High temperature on sensors with bit set 0 1"], CARD, "notice", "too hot"),
        (
            [f"mlx5_core {CARD} mlx5_0: Port: 1 Link {each}" for each in ("DOWN", "ACTIVE", "DOWN")],
            CARD,
            "notice",
            "link",
        ),
        ([f"vfio-pci {CARD}: not ready 65535ms after FLR; giving up"], CARD, "hardware", "come back after FLR"),
        (
            [f"vfio-pci {CARD}: Unable to change power state from D3cold to D0, device inaccessible"],
            CARD,
            "hardware",
            "not answer",
        ),
        ([f"habanalabs hl0: {CARD} Failed to reset! Device is NOT usable"], CARD, "hardware", "given the card up"),
        (["neuron:log: NEURON_HW_ERR=HBM_UNCORRECTABLE_ERROR nd-id=3 nc-id=0"], "", "hardware", "neuron3: hbm"),
        (["DMAR: [DMA Read NO_PASID] Request device [81:00.0] fault addr 0x1"], CARD, "ungraded", "IOMMU"),
        ([(100, f"ice {CARD}: the moon is full", 3)], CARD, "ungraded", "the moon is full"),
        ([(100, "[drm:a [amdgpu]] *ERROR* the moon is full", 2)], "", "ungraded", "the moon is full"),
        ([(100, FATAL, 3), (100.001, f"{MLX}print_health_info:4:(pid 0): hw_id 0x1", 3)], CARD, "hardware", "fatal"),
        ([xid(31)], GPU, "application", "Xid 31"),
        ([xid(94)], GPU, "notice", "Xid 94"),
        ([xid(999)], GPU, "suspect", "Xid 999: an error that dpctl does not know"),
        ([xid(145, rest="RLW_RXPIPE Nonfatal XC0 i0 Link 00")], GPU, "notice", "Xid 145: non-fatal"),
        ([xid(149, rest="NETIR_LINK_EVT Fatal XC0 i0 Link 00")], GPU, "hardware", "Xid 149: fatal"),
        (
            [f"nvidia-nvswitch1: SXid (PCI:{CARD}): 20034, {each}" for each in ("Fatal, Link 12", "Severity 1")],
            CARD,
            "hardware",
            "SXid 20034: fatal",
        ),
        ([f"nvidia-nvswitch1: SXid (PCI:{CARD}): 12028, Non-fatal, Link 32"], CARD, "notice", "SXid 12028"),
        ([TIMEOUT, f"{AMD}GPU reset begin!", f"{AMD}GPU reset succeeded, trying to resume"], CARD, "hardware", "gfx_0"),
        ([f"amdgpu {CARD}: GPU reset begin!. Source:  1"], CARD, "hardware", "needed a reset"),
        (
            [f"{AMD}{{2}}socket: 1, die: 0, 10 new uncorrectable hardware errors detected in umc block"],
            CARD,
            "hardware",
            "amdgpu: uncorrectable",
        ),
        ([f"{MLX}poll_health:8:(pid 0): device's health compromised - reached miss count"], CARD, "suspect", "missed"),
        ([f"{MLX}poll_health:8:(pid 0): device's health compromised", FATAL], CARD, "hardware", "fatal error 1"),
        (
            [
                f"pcieport {PORT}: AER: Uncorrected (Non-Fatal) error message received from {CARD}",
                pcie_error(CARD),
                f"virtio-pci {CARD}: AER: can't recover (no error_detected callback)",
                recovery(PORT, "failed"),
            ],
            CARD,
            "hardware",
            "uncorrectable PCIe error (non-fatal), and recovery failed",
        ),
        ([f"igb {CARD}: AER: PCIe Bus Error: severity=Uncorrectable (Fatal), type=x"], CARD, "hardware", "(fatal)"),
        ([f"nvidia {GPU}: AER: aer_uncor_severity: 0x00462030"], GPU, "hardware", "uncorrectable PCIe error"),
        (
            [f"pcieport {PORT}: DPC: containment event, status:0x2005, ERR_FATAL received from {CARD}"],
            CARD,
            "hardware",
            "took the link down",
        ),
    ],
)
def test_the_lines_of_one_incident_are_one_fault(parse, lines, address, gravity, reason):
    [fault] = parse(*lines).faults
    assert (fault.address, fault.gravity, fault.count, fault.cleared_by) == (address, gravity, 1, None)
    assert reason in fault.reason


@pytest.mark.parametrize(
    "line",
    [
        pcie_error(CARD, "Corrected"),
        pcie_error(CARD, "Correctable"),
        f"{AMD}0 uncorrectable hardware errors detected in umc block",
        f"{AMD}socket: 1, die: 0, 3 uncorrectable hardware errors detected in total in umc block",
        f"{AMD}3 correctable hardware errors detected in umc block",
        f"{MLX}mlx5_pcie_event:299:(pid 9): Detected insufficient power on the PCIe slot (27W).",
        f"NVRM: The NVIDIA GPU {GPU} (PCI ID: 10de:1234)",
        f"mlx5_core {CARD} eth0: Link down",
        f"{MLX}Port module event: module 1, Cable unplugged",
        f"{AMD}the moon is full",
        (100, "EXT4-fs error (device sda1): nvidia.ko is gone", 3),
        (100, f"{AMD}the moon is full", 11),
        f'audit: type=1400 comm="{xid(79)}"',
        (100, xid(79), 12),
    ],
)
def test_a_line_that_is_no_fault(parse, line):
    assert [each.address for each in parse(line, xid(13, gpu=1)).faults] == ["0000:19:00.0"]


@pytest.mark.parametrize(
    ("fault", "cure", "no_cure"),
    [
        (xid(48), NVIDIA_LOADS, f"[drm] Initialized nvidia-drm 0.0.0 20160202 for {GPU} on minor 1"),
        (xid(79), f"pci {GPU}: [10de:2330] type 00 class 0x030200", f"pci {CARD}: [10de:2330] type 00 class 0x030200"),
        (xid(154, rest="changed from 0x0 (None) to 0x1 (Reset)"), xid(154, rest="from 0x1 (R) to 0x0 (None)"), xid(13)),
        (TIMEOUT, f"{AMD}GPU reset(2) succeeded!", f"{AMD}GPU reset(2) failed"),
        (TIMEOUT, f"{AMD}Ring gfx_0.0.0 reset succeeded", NVIDIA_LOADS),
        (
            f"{AMD}1 uncorrectable hardware errors detected in umc block",
            f"[drm] Initialized amdgpu 3.64.0 for {CARD} on minor 0",
            f"{AMD}Ring gfx_0.0.0 reset succeeded",
        ),
        (FATAL, f"{MLX}mlx5_health_try_recover:3:(pid 9): health recovery succeeded", f"{MLX}health recovery failed"),
        (FATAL, f"{MLX}E-Switch: Total vports 2", (101, f"{MLX}E-Switch: Total vports 2", 14)),
        (FATAL, f"{MLX}Rate limit: 127 rates are supported", f"{MLX}firmware version: 28.39.1002"),
        (pcie_error(CARD), recovery(PORT, "successful"), recovery("0000:90:00.0", "successful")),
        (pcie_error(CARD, driver="vfio-pci"), f"vfio-pci {CARD}: reset done", NVIDIA_LOADS),
    ],
)
def test_what_clears_a_fault(parse, fault, cure, no_cure):
    assert [each.is_open for each in parse(fault, cure).faults] == [False]
    assert parse(fault, no_cure).faults[0].is_open
    assert parse(cure, fault).faults[0].is_open
    assert parse(fault, cure, fault).faults[0].is_open


def test_each_of_two_pcie_errors_gets_its_own_outcome(parse):
    lines = [pcie_error(GPU), pcie_error(CARD), recovery(PORT, "successful"), recovery("0000:17:00.0", "failed")]
    assert {each.address: each.is_open for each in parse(*lines).faults} == {GPU: True, CARD: False}


def test_an_error_of_a_port_falls_on_the_device_below_that_cannot_recover(parse):
    below = f"nvidia {CARD}: AER: can't recover (no error_detected callback)"
    _, fault = parse(pcie_error(PORT, "Uncorrected (Fatal)", "pcieport"), below, recovery(PORT, "failed")).faults
    assert (fault.address, fault.gravity, fault.is_open) == (CARD, "hardware", True) and PORT in fault.reason


def test_a_storm_is_one_fault_and_hides_no_other(parse):
    storm = [(200 + number / 1000, xid(13)) for number in range(100_000)]
    first, second = parse(xid(48), *storm).faults
    assert (first.gravity, second.count, round(second.last_time - second.time)) == ("hardware", 100_000, 100)


def test_unknown_errors_are_kept_by_kind_and_all_counted(parse):
    words = ["".join(each) for each in itertools.product("ghijklmn", repeat=2)]
    faults = parse(*((100 + count, f"{AMD}{word} at 0x{count:x}", 3) for word in words for count in range(3))).faults
    assert (len(faults), sum(each.count for each in faults)) == (31, 3 * len(words))


def test_a_fault_that_returns_for_weeks_is_counted_in_full_and_kept_short(parse):
    faults = parse(*((600 * number, xid(31)) for number in range(1, 3001))).faults
    assert (len(faults), sum(each.count for each in faults)) == (50, 3000)


def test_the_driver_names_the_gpu_and_the_process(parse):
    log = parse(f"NVRM: GPU at PCI:0000:18:00: {gpu_uuid(0)}", xid(31, rest="pid=7, name=python3, Ch 08"))
    assert (log.gpu_addresses, log.faults[0].process) == ({gpu_uuid(0): GPU}, "python3")
    two = [xid(31, rest=f"pid=7, name={name}, Ch 08") for name in ("one", "other", "other")]
    assert parse(*two).faults[0].process is None


def test_times_count_from_the_boot_that_the_tree_states(folder):
    write_log(folder, (12.5, xid(79)), booted=1000)
    log = read_kernel_log(Host(str(folder)))
    assert (log.faults[0].time, log.read_at, log.begins, log.is_whole) == (1012.5, 1000 + UPTIME, 1000, True)
    write_log(folder, booted=1000, first=300)
    log = read_kernel_log(Host(str(folder)))
    assert (log.begins, log.is_whole) == (1300, False)


def test_a_kernel_may_name_the_caller_and_must_give_times(folder, monkeypatch):
    pretend_kernel(monkeypatch, f"<4>[   12.000001][  T812] {xid(79)}\n".encode)
    assert [each.address for each in read_kernel_log(Host(str(folder))).faults] == [GPU]
    pretend_kernel(monkeypatch, f"<4>{xid(79)}\n".encode)
    with pytest.raises(Unreadable, match="has no times"):
        read_kernel_log(Host(str(folder)))


@pytest.mark.parametrize("first", ["", "5,0,0,-;Linux\n"])
def test_the_output_of_dmesg_is_refused_and_not_taken_for_a_clean_log(folder, first):
    write_log(folder)
    (folder / "dev/kmsg").write_text(f"{first}[   12.000001] {xid(79)}\n")
    with pytest.raises(Unreadable, match="no record of the kernel log"):
        read_kernel_log(Host(str(folder)))


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_other_line_ends_hide_no_fault(folder, ending):
    write_log(folder, (5, xid(79)))
    (folder / "dev/kmsg").write_bytes((folder / "dev/kmsg").read_bytes().replace(b"\n", ending))
    assert [each.address for each in read_kernel_log(Host(str(folder))).faults] == [GPU]


def test_a_cure_is_found_far_behind_its_fault(parse):
    noise = [(200, "eth0: link is up, and this line has some length")] * 10_000
    assert [each.is_open for each in parse(xid(48), *noise, (300, NVIDIA_LOADS)).faults] == [False]


def test_a_copied_tree_never_gets_this_machines_log(folder):
    (folder / "sys/bus").mkdir(parents=True)
    with pytest.raises(LeftOut, match="has no kernel log"):
        read_kernel_log(Host(str(folder)))
    assert Host().is_this_machine


@pytest.mark.parametrize(
    ("is_left_out", "has_capability", "kind", "advice"),
    [
        (True, False, LeftOut, "--kernel-log"),
        (True, True, PermissionDenied, "SELinux"),
        (False, False, PermissionDenied, "root"),
    ],
)
def test_only_a_daemonset_made_without_it_is_denied_by_choice(
    folder, monkeypatch, is_left_out, has_capability, kind, advice
):
    pretend_kernel(monkeypatch, denied)
    monkeypatch.setattr(read, "has_capability", lambda _: has_capability)
    with pytest.raises(kind, match="kernel log") as raised:
        read_kernel_log(Host(str(folder)), is_left_out=is_left_out)
    assert advice in raised.value.next_step


def test_a_file_is_news_only_when_it_has_changed(folder):
    write_log(folder)
    follower = tail.LogTail(Host(str(folder)))
    assert [follower.has_news(), follower.has_news()] == [True, False]
    add_to_log(folder, (5, xid(79)))
    assert [follower.has_news(), follower.has_news()] == [True, False]


def test_in_a_pod_only_new_lines_about_devices_are_news(folder, monkeypatch):
    lines = [f"<4>[    1.000000] {xid(13)}\n"]
    pretend_kernel(monkeypatch, lambda: "".join(lines).encode())
    monkeypatch.setattr(tail, "KMSG", str(Path(folder, "refused")))
    follower = tail.LogTail(Host(str(folder)))
    assert [follower.has_news(), follower.has_news()] == [True, False]
    lines.append("<6>[    2.000000] eth0: link up\n")
    assert not follower.has_news()
    lines.append(f"<4>[    3.000000] {xid(79)}\n")
    assert [follower.has_news(), follower.has_news()] == [True, False]
    lines[:] = ["<6>[    9.000000] all that was seen has been overwritten\n"]
    assert follower.has_news()


def test_the_manual_has_each_xid_under_its_gravity():
    rows = re.findall(r"^\| `(\w+)` \| ([0-9][^|]*)\|", (PROJECT / "docs/hardware.md").read_text(), re.M)
    spans = ((gravity, *each) for gravity, text in rows for each in re.findall(r"([0-9]+)(?:-([0-9]+))?", text))
    listed = {code: gravity for gravity, first, last in spans for code in range(int(first), int(last or first) + 1)}
    assert listed == {code: gravity for code, (gravity, _) in XIDS.items()}
