"""From the driver to the container, beside a real kubelet and a real containerd."""

import json
import signal
import sys

import pytest

from tests.e2e.test_hardware import show_hardware
from tests.harness.cluster import import_image, roll_out
from tests.harness.gpus import advertise
from tests.harness.images import BUSYBOX
from tests.harness.machine import gpu_uuid, write_gpu
from tests.harness.real_node import CONTAINERD, RealNode, container, pod
from tests.harness.running import until
from tests.harness.wire import env, field

GPU, OTHER, PLUGIN = "nvidia.com/gpu", "example.com/gpu", "nvidia-device-plugin"
CRI = 'plugins."io.containerd.grpc.v1.cri"'
# Stands for a vendor's runtime. While the file `refuse` exists, it fails a container that has the variable.
VENDORS_RUNTIME = """#!/bin/sh
for word; do
    if [ "$last" = --bundle ] && [ -e {dir}/refuse ] && grep -q NVIDIA_VISIBLE_DEVICES "$word/config.json"; then
        hook='{{"path":"/bin/sh","args":["sh","{dir}/refuse"]}}'
        sed -i 's|^{{|{{"hooks":{{"prestart":['"$hook"']}},|' "$word/config.json"
    fi
    last=$word
done
exec runc --rootless=true "$@"
"""


def gpu_node(*, is_default=True, is_replaced=False, **options) -> RealNode:
    """With the handler nvidia in containerd's file. An import about registries can replace it."""
    node = RealNode(**options)
    usual = CONTAINERD.format(image=BUSYBOX, dir=node.dir)
    own = f'[{CRI}.containerd]\ndefault_runtime_name = "{"nvidia" if is_default else "runc"}"\n'
    own += f'[{CRI}.containerd.runtimes.nvidia]\nruntime_type = "io.containerd.runc.v2"\n'
    own += f'options = {{ BinaryName = "{node.dir}/nvidia-container-runtime" }}\n'
    imports = f'imports = ["{node.dir}/conf.d/*.toml"]\n' * is_replaced
    node.files = {"containerd.toml": imports + usual + own, "conf.d/registries.toml": usual}
    (node.dir / "nvidia-container-runtime").write_text(VENDORS_RUNTIME.format(dir=node.dir))
    (node.dir / "nvidia-container-runtime").chmod(0o755)
    return node


def show_gpus(node, libraries="570.86.15"):
    """Returns the folder that stands for /proc/driver. The libraries are where a driver's container puts them."""
    driver, pci = show_hardware(node)
    for number in range(2):
        write_gpu(driver, pci, number)
    (driver / "nvidia/version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15  Tue\n")
    script = "mkdir -p $1; cd $1; echo x > libcuda.so.$2; ln -sf libcuda.so.$2 libcuda.so.1"
    node.run("sh", "-ec", script, "-", "/run/nvidia/driver/usr/lib64", libraries, check=True)
    settings = '[nvidia-container-cli]\nroot = "/run/nvidia/driver"\n'
    script = "mkdir -p $1; cat > $1/config.toml"
    node.run("sh", "-ec", script, "-", "/etc/nvidia-container-runtime", input=settings, check=True)
    return driver


def serve_gpus(node) -> None:
    devices = {gpu_uuid(number): [0] for number in range(2)}
    node.add_plugin(GPU, devices, socket="nvidia-gpu.sock", respond=lambda ids: env("NVIDIA_VISIBLE_DEVICES", ids[0]))


def daemon_set(**spec) -> dict:
    template = {"metadata": {"labels": {"app": PLUGIN}}, "spec": pod(PLUGIN, container("main", {}))["spec"] | spec}
    own = {"selector": {"matchLabels": {"app": PLUGIN}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": PLUGIN}, "spec": own}


def wait_for(node, code: str, *options, words="") -> dict:
    return until(
        lambda: words in json.dumps((found := node.dpctl.doctor(*options)).get(code)) and code in found and found, code
    )


def test_a_hook_that_refuses_every_container_and_then_its_cause():
    with gpu_node() as node:
        show_gpus(node)
        serve_gpus(node)
        node.submit(pod("first", container("main", {GPU: 1})))
        assert node.dpctl.doctor()["findings"] == []

        (node.dir / "refuse").write_text("echo 'an error that nobody has seen yet' >&2; exit 1")
        node.create(pod("second", container("main", {GPU: 1})))
        assert wait_for(node, "pod-cannot-start")["pod-cannot-start"]["message"].endswith("nobody has seen yet")

        script = "cd /run/nvidia/driver/usr/lib64; touch libcuda.so.575.1.2; ln -sf libcuda.so.575.1.2 libcuda.so.1"
        node.run("sh", "-ec", script, check=True)
        found = node.dpctl.doctor()
        assert found["grave"] == ["driver-mismatch", "pod-cannot-start"] and found["pod-cannot-start"]["causedBy"]


def test_a_tenants_mistakes_are_for_describe_alone(real):
    real.add_plugin(OTHER, {"a": [0], "b": [0]})
    manifests = [
        pod("typo", container("main", {OTHER: 1}, command=["trian"])),
        pod("crash", container("main", {OTHER: 1}, command=["/bin/sh", "-c", "echo last words; exit 3"])),
    ]
    for manifest in manifests:
        manifest["spec"]["restartPolicy"] = "Never"
        real.create(manifest)
    until(lambda: [each["status"]["phase"] for each in real.pods().values()] == ["Failed"] * 2, "both to fail")
    found = real.dpctl.doctor()
    assert found["grave"] == [] and found["complete"]
    [main] = real.dpctl.json("describe", "pod", "crash-node1", exits=1)["containers"]
    assert (main["lastExit"]["code"], main["log"]) == (3, ["last words"])
    assert "Correct the command" in real.dpctl("describe", "pod", "typo-node1", exits=1).stdout


def test_a_stopped_runtime_is_a_named_skip(newest):
    newest.add_plugin(OTHER, {"a": [0]})
    newest.submit(pod("train", container("main", {OTHER: 1})))
    newest.send_signal(newest.containerd, signal.SIGSTOP)
    assert "is stopped" in newest.dpctl("doctor", "--timeout", "1", exits=3).stdout


def test_a_handler_that_an_import_has_replaced():
    with gpu_node(is_default=False, is_replaced=True, api=True) as node:
        show_gpus(node)
        own_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}
        node.apply(own_class | {"handler": "nvidia"}, daemon_set(runtimeClassName="nvidia"))
        found = wait_for(node, "pod-cannot-start", "--api")
        assert found["grave"] == ["runtime-handler-missing", "pod-cannot-start", "device-not-advertised"]
        assert "registries.toml is imported later" in found["runtime-handler-missing"]["evidence"][0]
        assert node.dpctl.doctor()["grave"][0] == "runtime-handler-missing"


def test_each_reason_for_no_plugin_and_then_a_pod_under_plain_runc():
    with gpu_node(is_default=False, api=True) as node:
        show_gpus(node)
        wait_for(node, "device-not-advertised", "--api", words="no DaemonSet")
        waiting = container("wait", {}, command=["/bin/sh", "-c", "echo waiting for the toolkit; sleep 600"])
        node.apply(daemon_set(nodeSelector={"gpu": "on"}, initContainers=[waiting]))
        wait_for(node, "device-not-advertised", "--api", words="it lacks the label gpu=on")
        node.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        node.kubectl("label", "node", "node1", "gpu=on")
        found = wait_for(node, "pod-cannot-start", "--api", words="Pod Security refuses it")
        assert found["device-not-advertised"]["causedBy"] == "pod-cannot-start"
        node.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce-")
        found = wait_for(node, "device-not-advertised", words="it logged: waiting for the toolkit")
        assert "waits for the init container wait" in found["device-not-advertised"]["message"]

        serve_gpus(node)
        node.submit(pod("train", container("main", {GPU: 1})))
        assert node.dpctl.doctor()["runtime-not-selected"]["subject"] == "default/train"


def test_the_fabric_manager(newest):
    (show_gpus(newest) / "nvidia-nvswitch/devices/0000:05:00.0").mkdir(parents=True)
    advertise(newest, [gpu_uuid(0), gpu_uuid(1)])
    assert newest.dpctl.doctor()["grave"] == ["fabric-manager-down"]
    newest.dpctl("fit", "--request", f"{GPU}=1", exits=1)
    (newest.dir / "nv-fabricmanager").symlink_to("/bin/sleep")
    newest.spawn("manager", newest.dir / "nv-fabricmanager", 600)
    assert newest.dpctl.doctor()["grave"] == []
    newest.dpctl("fit", "--request", f"{GPU}=1")


NULL = {"deviceNodes": [{"path": "/dev/x", "hostPath": "/dev/null"}]}
# By name: the version, and the edits of the device that is granted and of another.
SPECS = {
    "good": ("0.6.0", NULL, NULL),
    "too-new": ("1.1.0", NULL, NULL),
    "too-old": ("0.3.0", NULL, NULL),
    "empty": ("0.6.0", NULL, {}),
    "variable": ("0.6.0", {"env": ["NO_VALUE"]}, NULL),
    "hook": ("0.6.0", {"hooks": [{"hookName": "prestop", "path": "/bin/true"}]}, NULL),
    "link": ("0.6.0", {"deviceNodes": [{"path": "/dev/x", "hostPath": "/dev/fd"}]}, NULL),
    "folder": ("0.6.0", {"deviceNodes": [{"path": "/dev/x", "hostPath": "/run/cdi"}]}, NULL),
}


def test_the_specs_that_a_real_runtime_refuses():
    with RealNode(dra=True) as node:
        for name, (version, *edits) in SPECS.items():
            kind = f"example.com/{name}"
            devices = [{"name": own, "containerEdits": each} for own, each in zip("ab", edits, strict=True)]
            (node.cdi / f"{name}.json").write_text(
                json.dumps({"cdiVersion": version, "kind": kind, "devices": devices})
            )
            node.add_plugin(kind, {"a": [0]}, respond=lambda _, kind=kind: field(5, field(1, f"{kind}=a")))
            node.create(pod(name, container("main", {kind: 1})))

        def outcomes():
            states = {name: json.dumps(each["status"]) for name, each in node.pods().items()}
            refused = {name for name, text in states.items() if "CreateContainerError" in text}
            return len(refused) + sum('"running"' in each for each in states.values()) == len(SPECS) and refused

        refused = until(outcomes, "the runtime's verdicts")
        broken = {each["subject"] for each in node.dpctl.doctor()["findings"] if each["code"] == "cdi-spec-broken"}
        assert broken == {f"/var/run/cdi/{name}.json" for name in refused} and refused == SPECS.keys() - {"good"}


def test_the_kubelets_files_show_a_refusal_that_the_runtime_forgets():
    with RealNode(api=True) as node:
        node.add_plugin(OTHER, {"a": [0]})
        context = {"seccompProfile": {"type": "Localhost", "localhostProfile": "none.json"}}
        node.create(pod("train", container("main", {OTHER: 1}, securityContext=context)))
        until(lambda: not node.dpctl.doctor()["complete"], "a second refusal", 90)
        assert "refuses to create a container of default/train" in node.dpctl("doctor", exits=3).stdout
        assert node.dpctl.doctor("--api")["findings"] == []
        node.dpctl("doctor", "--api")


@pytest.mark.parametrize(("user", "lockable"), [(0, None), (1000, 8 << 20)])
def test_ipc_lock_lifts_the_limit_on_locked_memory_for_root_alone(user, lockable):
    node = RealNode()
    node.files["runc"] = '#!/bin/sh\nulimit -l 8192; exec runc --rootless=true "$@"\n'
    with node:
        context = {"runAsUser": user, "capabilities": {"add": ["IPC_LOCK"]}}
        node.submit(pod("mpi", container("main", {}, command=["/bin/sleep", "777"], securityContext=context)))
        pid = node.run("pgrep", "-fx", "/bin/sleep 777").stdout.strip()
        # The lab's containers have no cgroups, so no command would look inside one.
        code = (
            "from dpctl.subjects.containers.read.usable import *; from dpctl.model.access import Route;"
            "file = GrantedFile('/dev/nvidia0', '/dev/nvidia0', Route.VARIABLE);"
            f"seen = with_what_use_takes(RunningContainer('', '', {pid}), [file], ['libcuda.so.1']);"
            "print(seen.lockable, seen.shared_memory, seen.has_libraries)"
        )
        assert node.run(sys.executable, "-c", code).stdout.split() == [str(lockable), str(64 << 20), "False"]


def test_through_the_default_daemonset(image):
    with gpu_node(api=True) as node:
        show_gpus(node, libraries="575.1.2")
        serve_gpus(node)
        import_image(node, image)
        roll_out(node)
        (node.dir / "refuse").write_text("echo 'nvml error: driver/library version mismatch' >&2; exit 1")
        node.create(pod("train", container("main", {GPU: 1})))
        node.submit(pod("web", container("main", {}, command=["/bin/sh", "-c", "echo serving; sleep 600"])))
        found = wait_for(node, "pod-cannot-start", "--node", "node1")
        assert found["grave"] == ["driver-mismatch", "pod-cannot-start"] and found["complete"]
        assert node.dpctl.json("describe", "pod", "web", "--node", "node1")["containers"][0]["log"] == ["serving"]
        assert "serving" not in node.dpctl("snapshot", "-", "--node", "node1").stdout
