"""The built image, under the printed manifest, on a real API server and kubelet."""

import json
import re
import shlex
import signal

import pytest

from tests.harness.cluster import import_image, roll_out, wait_for_allocatable
from tests.harness.images import DPCTL_IMAGE
from tests.harness.real_node import PINNING, RealNode, container, pod
from tests.harness.running import DPCTL, PROJECT, counts, holders, until

GPU, NIC = "example.com/gpu", "example.com/nic"
TOLERANT = {"tolerations": [{"key": GPU, "operator": "Exists"}]}
_NEED_THE_NODE = ("device-unhealthy", "node-not-ready", "node-offers-fewer")
COMMANDS = (
    "list",
    "plugins",
    "topology",
    "doctor",
    "fit -f -",
    f"fit --request {NIC}=1,cpu=2,memory=1Gi",
)


@pytest.fixture(scope="module")
def cluster(image):
    with RealNode(api=True, config={**PINNING, "topologyManagerPolicy": "single-numa-node"}) as node:
        import_image(node, image)
        node.gpus = node.add_plugin(GPU, {f"gpu{n}": [n // 2] for n in range(4)})
        node.nics = node.spawn_plugin(NIC, "nic0", "nic1")
        wait_for_allocatable(node, NIC, 2)
        node.submit(pod("train", container("main", {GPU: 1, NIC: 1, "cpu": 2, "memory": "1Gi"})))
        node.kubectl("taint", "node", "node1", "example.com/gpu=present:NoSchedule")
        yield node


@pytest.fixture
def fleet(cluster):
    roll_out(cluster)
    return cluster


def tolerant_pod() -> str:
    """For `fit -f -`: it asks for two GPUs, and tolerates the node's taint."""
    made = pod("tolerant", container("main", {GPU: 2}))
    made["spec"] |= TOLERANT
    return json.dumps(made)


def answer(node, command: str, *more) -> tuple[int, dict]:
    result = node.run(DPCTL, *command.split(), *more, "-o", "json", input=tolerant_pod())
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def comparable(document):
    """Without what the Node object adds, and the memory that the kernel has free at that moment."""
    added = {"capacity", "unhealthy", "obstacles", "unused"}
    if isinstance(document, dict):
        return {key: comparable(value) for key, value in document.items() if key not in added}
    if isinstance(document, list):
        return [comparable(each) for each in document if not (isinstance(each, dict) and _is_added(each))]
    return document


def _is_added(entry: dict) -> bool:
    return entry.get("code") in _NEED_THE_NODE and "why" in entry


@pytest.mark.parametrize("health", ["Unhealthy", "Healthy"])
def test_the_fleet_answers_as_the_node_does(fleet, health):
    (held,) = (id_ for id_ in holders(fleet.dpctl.json("list")) if id_.startswith("gpu"))
    fleet.gpus.set_health(held, health)
    until(lambda: (held in fleet.checkpoint()["RegisteredDevices"][GPU]) == (health == "Healthy"), health)
    for command in COMMANDS:
        (status, own), (fleet_status, remote) = answer(fleet, command), answer(fleet, command, "--all-nodes")
        if command == "list":  # on the node it needs no version here, and a pod's snapshot has one
            remote["items"][0]["sources"].remove({"name": "kubelet-version", "ok": True, "error": None})
        if command.startswith("fit"):  # the scheduler's side is judged only with the API server
            assert (own["pods"][0].pop("scheduler"), remote["items"][0]["pods"][0].pop("scheduler")) == (None, [])
        if NIC in command:  # admitted by the kubelet, but it does not tolerate the taint
            (verdict,) = remote["items"][0]["pods"]
            assert verdict["obstacles"] == ["the pod does not tolerate example.com/gpu=present:NoSchedule"]
            own["pods"][0].update(wouldRun=False, copies=0, refusedBy="scheduler")
            status = 1
            assert own["pods"][0]["findings"].pop()["code"] == "general-fit"  # the API server settles it
        if command == "doctor":  # the pod lacks CAP_SYS_PTRACE, and says so
            assert (own.pop("notChecked"), remote["items"][0].pop("notChecked")) == ([], ["containers"])
            skipped = remote["items"][0]["skipped"]
            unseen = [each for each in skipped if each not in own["skipped"] and not _is_added(each)]
            assert [each["code"] for each in unseen] == ["device-not-in-container", "allocation-bypassed"]
            skipped[:] = (each for each in skipped if each not in unseen)
        assert (fleet_status, comparable(remote["items"])) == (status, comparable([own])), command
    assert fleet.gpus.streams == 1


def test_a_taint_named_after_the_request_is_not_taken_as_tolerated(fleet):
    status, answered = answer(fleet, f"fit --request {GPU}=1", "--node=node1")
    assert (status, answered["pods"][0]["verdict"]) == (1, "depends")


def test_the_node_object_reveals_an_idle_unhealthy_device(fleet):
    idle = next(d["id"] for d in fleet.dpctl.json("list", GPU, "--free")["devices"])
    fleet.gpus.set_health(idle, "Unhealthy")
    try:
        until(lambda: idle not in fleet.checkpoint()["RegisteredDevices"][GPU], "the fault")
        listed = fleet.dpctl.json("list", "--node", "node1")
        assert counts(listed)[GPU] == (4, 3, 1, 2) and listed["resources"][0]["unhealthy"] == 1
        assert fleet.dpctl.doctor()["grave"] == [] and fleet.dpctl.doctor("--node=node1")["grave"] == [
            "device-unhealthy"
        ]
    finally:
        fleet.gpus.set_health(idle, "Healthy")


def test_a_stopped_plugin_is_seen_without_any_capability(fleet):
    fleet.send_signal(fleet.nics, signal.SIGSTOP)
    try:
        remote = fleet.dpctl.doctor("--node", "node1", "--timeout", "1s")
        assert remote["findings"] == fleet.dpctl.doctor("--timeout", "1s")["findings"]
        assert "stopped" in json.dumps(remote["plugin-unresponsive"])
    finally:
        fleet.send_signal(fleet.nics, signal.SIGCONT)


def test_what_the_pod_may_and_may_not_do(fleet):
    def succeeds(script: str) -> bool:
        return not fleet.run("kubectl", "exec", "-n", "kube-system", "ds/dpctl", "--", "sh", "-c", script).returncode

    assert succeeds("grep -q 'CapEff:.0000000400000000' /proc/self/status && ls /host/var/lib/kubelet/pods")
    assert not succeeds("touch /host/var/lib/kubelet/x") and not succeeds("ls /proc/1/root/")
    assert not succeeds("ls /var/run/secrets/kubernetes.io")
    assert succeeds(f"dpctl allocate {GPU} --dry-run") and fleet.gpus.calls  # a read-only mount stops no call


def test_the_documented_rights_are_enough_and_a_refusal_names_the_one_that_is_lacking(fleet):
    rights = re.findall(
        r"^\| (`.*`) \| `(.*)` \| The (cluster|DaemonSet)", (PROJECT / "docs/fleet.md").read_text(), re.M
    )
    config = json.loads((fleet.dir / "kubeconfig").read_text())
    config["users"][0]["user"]["as"] = "operator"
    (fleet.dir / "operator").write_text(json.dumps(config))
    as_operator, advice = ("--kubeconfig", fleet.dir / "operator"), []
    for number, (verbs, resource, where) in enumerate(rights):
        advice.append(fleet.dpctl.run("fit", "--request", f"{GPU}=1", "--node", "node1", *as_operator).stderr)
        kind, place = ("clusterrole", []) if where == "cluster" else ("role", ["-n", "kube-system"])
        name, verbs = f"right{number}", re.sub("[` ]", "", verbs)
        fleet.kubectl("create", kind, name, f"--verb={verbs}", f"--resource={resource}", *place)
        fleet.kubectl("create", f"{kind}binding", name, f"--{kind}={name}", "--user=operator", *place)
        question = ["kubectl", "auth", "can-i", verbs.split(",")[0], *resource.replace("/", " --subresource=").split()]
        until(lambda words=(*question, *place): not fleet.run(*words, "--as=operator").returncode, "the right")
    assert len(advice) == 4
    for (_, resource, _), said in zip(rights, advice, strict=True):
        assert re.search(rf"Ask for the right to \w+ {resource}\b", said), said
    for command in ("doctor", "list --unhealthy --exit-code", "events", "describe device gpu0", "fit -f -"):
        for which in ("--all-nodes", "--node=node1"):
            fleet.dpctl(*command.split(), which, *as_operator, input=tolerant_pod())


def test_pod_security_that_refuses_the_pods_is_named(cluster):
    cluster.kubectl("create", "namespace", "strict")
    cluster.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=baseline")
    manifest = cluster.dpctl("manifest", "--image", DPCTL_IMAGE, "-n", "strict").stdout
    cluster.kubectl("apply", "-f", "-", input=manifest)
    until(lambda: "PodSecurity" in cluster.kubectl("get", "events", "-n", "strict"), "the refusal")
    said = cluster.dpctl.fails("doctor", "--all-nodes", "--daemonset-namespace", "strict")
    assert "Pod Security enforces baseline" in said and "enforce=privileged" in said


def test_the_scheduler_agrees_on_the_obstacles(fleet):
    def affinity(operator, *values):
        term = {"matchExpressions": [{"key": "size", "operator": operator, "values": list(values)}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        return TOLERANT | {"affinity": {"nodeAffinity": required}}

    fleet.kubectl("label", "--overwrite", "node", "node1", "size=8")
    specs = [
        {},
        TOLERANT,
        {"tolerations": [{"key": GPU, "value": "absent"}]},
        {"tolerations": [{"key": GPU, "value": "present", "effect": "NoSchedule"}]},
        {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]},
        *(TOLERANT | {"nodeSelector": {"size": size}} for size in ("8", "4")),
        *(affinity(*each) for each in (("In", "4", "8"), ("NotIn", "8"), ("Gt", "7"), ("Lt", "8"), ("DoesNotExist",))),
        *(
            TOLERANT | {"containers": [container("main", limits)]}
            for limits in ({"example.com/absent": 1}, {"cpu": 1000}, {"ephemeral-storage": "1Pi"})
        ),
    ]
    pods = [pod(f"choosy{number}", container("main", {})) for number in range(len(specs))]
    pods = [each | {"spec": each["spec"] | spec} for each, spec in zip(pods, specs, strict=True)]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})
    predicted = fleet.dpctl.json("fit", "-f", "-", "--node", "node1", input=manifest, exits=1)["pods"]
    fleet.kubectl("create", "-f", "-", input=manifest)

    def scheduled():
        items = json.loads(fleet.kubectl("get", "-f", "-", "-o", "json", input=manifest))["items"]
        return all(each["status"].get("conditions") for each in items) and ["nodeName" in e["spec"] for e in items]

    assert until(scheduled, "the scheduler") == [each["wouldRun"] for each in predicted]
    fleet.kubectl("delete", "-f", "-", input=manifest)


def test_the_minimal_pod_lists_the_same_and_writes_metrics(cluster):
    roll_out(cluster, "--minimal", "--selinux", "--textfile", "/var/lib/exporter/dpctl.prom", "--every", "1s")
    remote = cluster.dpctl.json("list", "--node", "node1")
    assert remote["devices"] == cluster.dpctl.json("list")["devices"]
    diagnosis = cluster.dpctl.doctor("--node", "node1")
    assert diagnosis["complete"] and diagnosis["notChecked"][0] == "kernel-log"
    assert diagnosis["grave"] == [] and "state-file-invalid" in {each["code"] for each in diagnosis["skipped"]}
    until((metrics := cluster.dir / "lib/exporter/dpctl.prom").exists, "the metrics")
    assert f'dpctl_devices{{resource="{NIC}",numa="0",state="allocated"}} 1' in metrics.read_text()
    assert 'dpctl_complete{node="node1"} 1' in metrics.read_text()


def test_the_documented_debug_line_and_kubectl_dp(fleet):
    page = (PROJECT / "docs/fleet.md").read_text()
    line = re.search(r"`(kubectl debug [^`]*)`", page)[1].replace("IMAGE", DPCTL_IMAGE)
    words = shlex.split(line.replace("node/NODE", "node/node1"))
    fleet.kubectl(*words[1:], "-o", "json", timeout=120)
    name = re.search(r"node-debugger\S+", fleet.kubectl("get", "pods", "-o", "name"))[0]
    fleet.kubectl("wait", f"pod/{name}", "--for=jsonpath={.status.phase}=Succeeded")
    # The terminal mixes the streams, and echoes.
    printed = fleet.kubectl("logs", name)
    assert json.JSONDecoder().raw_decode(printed, printed.index("{"))[0] == fleet.dpctl.json("doctor")
    assert fleet.kubectl("dp", "list", "--all-nodes") == fleet.dpctl("list", "--all-nodes").stdout
    assert fleet.kubectl("__complete", "dp", "list", "example.com/g").split() == [GPU, ":4"]


def test_a_node_whose_kubelet_is_down_is_named(fleet):
    fleet.stop_kubelet()
    message = fleet.dpctl.fails("doctor", "--all-nodes")
    assert "node1: the API server cannot reach its kubelet" in message and "on the node itself" in message


def test_a_node_under_pressure_keeps_only_the_critical_pod(image):
    with RealNode(api=True, config={"evictionHard": {"pid.available": "99.99999%"}}) as node:
        import_image(node, image)
        until(lambda: "KubeletHasInsufficientPID" in node.kubectl("get", "nodes", "-o", "json"), "the pressure")
        node.kubectl("apply", "-f", "-", input=node.dpctl("manifest", "--image", DPCTL_IMAGE).stdout)
        until(lambda: "--critical" in node.dpctl.run("list", "--node", "node1").stderr, "the eviction")
        roll_out(node, "--critical")
        node.dpctl("list", "--node", "node1")
