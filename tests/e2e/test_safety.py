"""dpctl must leave a real kubelet exactly as it found it."""

import uuid

from tests.harness.real_node import container, pod
from tests.harness.running import until

GPU, NVIDIA = "example.com/gpu", "nvidia.com/gpu"
UUIDS = [f"GPU-{uuid.UUID(int=0xABCDEF << 100 | index * 0x1111, version=4)}" for index in range(4)]


def run_all_six(dpctl, resource):
    commands = ["list", "plugins", "watch --for 1s", f"allocate {resource} --dry-run", "checkpoint inspect", "topology"]
    return [dpctl(*command.split()) for command in commands]


def hears_of(node, plugin, device):
    plugin.set_health(device, "Unhealthy")
    try:
        return until(lambda: device not in node.checkpoint()["RegisteredDevices"][plugin.resource], "the fault", 3)
    except TimeoutError:
        return False


def test_the_six_commands_disturb_nothing(real):
    plugin = real.add_plugin(GPU, {f"gpu{n}": [n // 2] for n in range(4)}, shared_updates=True, pre_start=True)
    real.submit(pod("train", container("main", {GPU: 1})))
    before, calls = real.checkpoint_path.read_bytes(), len(plugin.calls)
    run_all_six(real.dpctl, GPU)
    assert plugin.streams == 1
    assert [name for name, _ in plugin.calls[calls:]] == ["Allocate"]
    assert real.checkpoint_path.read_bytes() == before
    assert hears_of(real, plugin, "gpu0") and hears_of(real, plugin, "gpu1")


def test_one_extra_stream_does_hide_a_fault(newest):
    """The control for the test above, and the reason for the rule."""
    plugin = newest.add_plugin(GPU, {f"gpu{n}": [0] for n in range(4)}, shared_updates=True)
    assert "not a plugin known to be safe" in newest.dpctl("list", "--direct").stderr
    assert hears_of(newest, plugin, "gpu0") and not hears_of(newest, plugin, "gpu1")


def test_a_stock_nvidia_node_needs_no_override(real):
    plugin = real.add_plugin(NVIDIA, {gpu: [0] for gpu in UUIDS}, socket="nvidia-gpu.sock", shared_updates=True)
    real.submit(pod("train", container("main", {NVIDIA: 1})))
    said = "".join(result.stderr for result in run_all_six(real.dpctl, NVIDIA))
    assert "warning" not in said and "--direct" not in said
    for command in ("list --direct", "list --socket nvidia-gpu.sock", "watch --direct --for 1s", "topology --direct"):
        assert "miss a later GPU fault" in real.dpctl(*command.split(), exits=3).stderr
    assert plugin.streams == 1
    real.dpctl("list", NVIDIA, "--direct", "--force")
    assert plugin.streams == 2


def test_hami_is_not_sent_an_allocate_without_force(real):
    devices = {f"{gpu}-{n}": [0] for gpu in UUIDS for n in range(3)}
    plugin = real.add_plugin(NVIDIA, devices, socket="nvidia-gpu.sock", prefer_last=True)
    assert "HAMi" in real.dpctl.fails("allocate", NVIDIA, "--dry-run")
    real.dpctl("allocate", NVIDIA, "--no-call")
    assert plugin.calls == [("ListAndWatch", [])]
    real.dpctl("allocate", NVIDIA, "--dry-run", "--force")
    assert len(plugin.received("Allocate")) == 1
