"""Made-up hardware beside a real kubelet."""

import json

from tests.harness.machine import gpu_uuid, write_gpu, write_pci
from tests.harness.real_node import container, pod
from tests.harness.wire import env

GPU = "nvidia.com/gpu"


def show_hardware(node):
    """Returns the folders that now stand for /proc/driver and the PCI bus."""
    driver, pci = node.dir / "driver", node.dir / "pci"
    for folder, place in ((driver, "/proc/driver"), (pci, "/sys/bus/pci/devices")):
        folder.mkdir()
        node.run("mount", "--bind", folder, place, check=True)
    return driver, pci


def test_a_holder_is_shown_on_the_gpu_that_its_response_names(newest):
    driver, pci = show_hardware(newest)
    for number in range(2):
        write_gpu(driver, pci, number)
    slots = {f"{gpu_uuid(number)}-{slot}": [0] for number in range(2) for slot in range(3)}
    response = env("NVIDIA_VISIBLE_DEVICES", gpu_uuid(0)) + env("CUDA_DEVICE_MEMORY_LIMIT_0", "1000m")
    newest.add_plugin(GPU, slots, socket="nvidia-gpu.sock", prefer_last=True, respond=lambda _: response)
    newest.submit(pod("train", container("main", {GPU: 1})))
    [held] = newest.dpctl.json("list", "--pod", "train-node1")["devices"]
    assert (held["id"].startswith(gpu_uuid(1)), held["index"]) == (True, 0)
    assert [each["pod"] for each in newest.dpctl.json("describe", "device", "0")["holders"]] == ["train-node1"]
    assert newest.dpctl.json("describe", "device", "1")["holders"] == []


def test_an_empty_rdma_pool_names_its_adapter(newest):
    folders = ["infiniband/mlx5_0", "infiniband_verbs/uverbs0"]
    write_pci(show_hardware(newest)[1], "0000:3b:00.0", "0x15b3", "0x020000", "mlx5_core", folders=folders)
    newest.add_plugin("rdma/hca_shared_a", {}, socket="hca_shared_a.sock")
    finding = newest.dpctl.doctor()["device-not-advertised"]
    assert "0000:3b:00.0" in finding["message"] and "ib_umad" in finding["fix"]


def test_the_kubelets_log_names_the_resources_that_have_registered(real):
    write_pci(show_hardware(real)[1], "0000:28:00.0", "0x15b3", "0x020700", "vfio-pci", links={"iommu_group": "40"})
    real.add_plugin("mellanox.com/CX7", {"40": [0]}, socket="kubevirt-mellanox.com-CX7.sock").stop()
    saved = json.loads(real.dpctl("snapshot", "-").stdout)
    assert saved["captured"]["sources"]["kubelet-log"]["kept"] == ["mellanox.com/CX7"]
