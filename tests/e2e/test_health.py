"""Ports, MIG instances and earlier boots, beside a real kubelet and through the DaemonSet."""

import os
import time
from datetime import UTC, datetime

from dpctl.sim.board import write_files
from tests.e2e.test_hardware import show_hardware
from tests.harness.cluster import import_image, roll_out
from tests.harness.kernel_log import xid
from tests.harness.machine import gpu_uuid, write_gpu, write_pci
from tests.harness.real_node import RealNode, container, pod
from tests.harness.wire import device

GPU, MIG, RDMA = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "rdma/hca"
ADAPTER = "0000:40:00.0"


def test_a_shared_port_that_dies_under_a_job(newest):
    _, pci = show_hardware(newest)
    write_pci(pci, ADAPTER, "0x15b3", "0x020700", "mlx5_core", folders=["infiniband_verbs/uverbs0"])
    port = pci / ADAPTER / "infiniband/mlx5_0/ports/1"
    write_files(port, {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"})
    script = """mkdir /run/dev; mount -t tmpfs none /run/dev; cp -a /dev/null /dev/zero /dev/urandom /dev/kmsg /run/dev
        mount --bind /run/dev /dev; mkdir /dev/infiniband; mknod /dev/infiniband/uverbs0 c 1 3"""
    newest.run("sh", "-ec", script, check=True)
    newest.add_plugin(RDMA, {"0": None, "1": None}, respond=lambda _: device("/dev/infiniband/uverbs0"))
    newest.submit(pod("train", container("main", {RDMA: 1})))
    assert "port-down" not in newest.dpctl.doctor()
    newest.dpctl("fit", "--request", f"{RDMA}=1")
    write_files(port, {"state": "1: DOWN", "phys_state": "2: Polling"})
    assert "pod default/train-node1 uses it" in newest.dpctl.doctor()["port-down"]["message"]
    newest.dpctl("fit", "--request", f"{RDMA}=1", exits=1)


def test_a_held_instance_is_placed_by_the_file_in_its_container(newest):
    driver, pci = show_hardware(newest)
    for number in range(2):
        write_gpu(driver, pci, number)
        (driver / f"nvidia/capabilities/gpu{number}/mig/gi1/ci0").mkdir(parents=True)
    newest.add_plugin(MIG, {f"MIG-{gpu_uuid(number + 10)[4:]}": [0] for number in range(2)})
    # As the toolkit's hook would, unknown to the kubelet.
    manifest = pod("infer", container("main", {MIG: 1}, volumeMounts=[{"name": "gpu", "mountPath": "/dev/nvidia1"}]))
    manifest["spec"]["volumes"] = [{"name": "gpu", "hostPath": {"path": "/dev/null"}}]
    newest.submit(manifest)
    listed = newest.dpctl.json("list")["devices"]
    assert {bool(each["holders"]): each["index"] for each in listed} == {True: 1, False: None}


def test_the_daemonset_reads_a_kern_log_that_belongs_to_syslog(image):
    with RealNode(api=True) as node:
        write_gpu(*show_hardware(node), 0)
        node.add_plugin(GPU, {gpu_uuid(0): [0]})
        booted, log = time.time() - time.monotonic(), node.dir / "log/kern.log"
        lines = ((hours, text) for hours in (9, 5) for text in ("Linux version 6.8.0", xid(79)))
        stamp = "{:%Y-%m-%dT%H:%M:%SZ} node1 kernel: {}\n".format
        log.write_text(
            "".join(stamp(datetime.fromtimestamp(booted - hours * 3600, UTC), text) for hours, text in lines)
        )
        os.chown(log, 104, 4)
        log.chmod(0o640)
        import_image(node, image)
        roll_out(node)
        assert "in 2 boots" in node.dpctl.doctor("--node", "node1")["earlier-fault"]["message"]
