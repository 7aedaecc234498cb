"""DRA drivers and claims on real kubelets, and each way in which they fail."""

import contextlib
import itertools
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.churn import meanwhile
from tests.harness.dra import claim, request, with_claims
from tests.harness.machine import gpu_uuid
from tests.harness.real_node import RealNode, container, pod
from tests.harness.running import by_id, counts, holders, until

DRIVER = "gpu.example.com"
GATES = dict.fromkeys(("ResourceHealthStatus", "DRAExtendedResource", "DRADeviceTaints"), True)
DEVICES = {f"gpu-{n}": {"attributes": {"uuid": {"string": gpu_uuid(n)}, "index": {"int": n}}} for n in range(4)}
PREPARE, UNPREPARE = "NodePrepareResources", "NodeUnprepareResources"


@pytest.fixture(scope="module")
def cluster():
    with RealNode(dra=True, gates=GATES) as node:
        node.driver = node.add_driver(DRIVER, DEVICES)
        yield node


@pytest.fixture
def node(cluster):
    """Each test leaves the driver running, and this takes away its pods and claims."""
    yield cluster
    cluster.driver.faults.clear()
    cluster.kubectl("delete", "pods,resourceclaims", "--all", "--timeout=100s", timeout=110)
    until(lambda: not prepared(cluster), "the claims to be released", 100)


def prepared(node) -> list[str]:
    state = json.loads(json.loads((node.root / "dra_manager_state").read_text())["Data"])
    return [each["ClaimName"] for each in state["ClaimInfoStateList"] or ()]


def claiming(name: str, claim_name: str | None = None) -> dict:
    return with_claims(pod(name, container("main", {})), claim_name or name)


def claim_for(name: str, *selectors: str, **more) -> dict:
    return claim(name, request("gpu", DRIVER, *selectors, **more))


def run(node, name: str, *selectors: str, **more) -> None:
    node.apply(claim_for(name, *selectors, **more))
    assert node.submit(claiming(name))["phase"] == "Running"


def doctor_finds(node, code: str, *options, seconds=60) -> dict:
    return until(lambda: code in (found := node.dpctl.doctor(*options)) and found, code, seconds)


@contextlib.contextmanager
def driver_killed(node):
    node.driver.die()
    try:
        yield
    finally:
        node.driver.serve()
        until(lambda: node.driver.status, "the driver to register")
        node.driver.publish()


def test_devices_and_holders_with_and_without_the_api_server(node):
    run(node, "train", count=2)
    assert node.submit(claiming("peer", "train"))["phase"] == "Running"
    held = {f"node1/gpu-{n}": ["peer/main", "train/main"] for n in (0, 1)}
    alone, with_api = node.dpctl.json("list"), node.dpctl.json("list", "--api")
    assert holders(alone) == holders(with_api) == held and by_id(alone).keys() == by_id(with_api).keys()
    assert (counts(alone), counts(with_api)) == ({DRIVER: (None, None, 2, None)}, {DRIVER: (4, 4, 2, 2)})
    assert by_id(with_api)["node1/gpu-3"]["attributes"] == {"uuid": gpu_uuid(3), "index": 3}
    [plugin] = node.dpctl.json("plugins")["plugins"]
    assert (plugin["kind"], plugin["state"], plugin["registered"]) == ("dra", "ready", True)
    assert node.dpctl.doctor()["grave"] == node.dpctl.doctor("--api")["grave"] == []


def test_a_taint_rule_takes_a_device_from_the_free_ones(node):
    taint = {"key": "example.com/xid", "effect": "NoSchedule"}
    rule = {"apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule", "metadata": {"name": "xid"}}
    node.apply(rule | {"spec": {"deviceSelector": {"driver": DRIVER, "device": "gpu-0"}, "taint": taint}})
    try:
        assert list(by_id(node.dpctl.json("list", "--api", "--free"))) == [f"node1/gpu-{n}" for n in (1, 2, 3)]
    finally:
        node.kubectl("delete", "devicetaintrule", "xid")


def test_no_command_prepares_a_claim_or_opens_a_health_stream(node):
    run(node, "train")
    before = len(node.driver.calls)
    for command in ("list", "plugins", "topology", "doctor", "metrics", "snapshot -", "watch --for 4s"):
        node.dpctl(*command.split(), "--direct")
    node.dpctl.run("list", "--socket", f"{DRIVER}-reg.sock", "--force")
    assert "DRA driver" in node.dpctl.fails("allocate", DRIVER, "--dry-run", "--force")
    assert {name for name, _ in node.driver.calls[before:]} == {"GetInfo"}


def test_a_watch_sees_claims_health_and_the_drivers_death(node):
    with node.dpctl.watch() as watch:
        run(node, "train", "device.attributes['gpu.example.com'].index == 2")
        assert watch.expect("allocated", id="node1/gpu-2")["holder"]["pod"] == "train"
        node.driver.set_health("gpu-2", "Unhealthy")
        watch.expect("health", id="node1/gpu-2", health="Unhealthy")
        assert node.dpctl.doctor()["held-device-unhealthy"]["subject"] == "default/train"
        node.driver.set_health("gpu-2", "Healthy")
        watch.expect("health", id="node1/gpu-2", health="Healthy")
        with driver_killed(node):
            watch.expect("plugin-down", resource=DRIVER)
        watch.expect("plugin-up", resource=DRIVER)
        node.delete("train")
        watch.expect("released", id="node1/gpu-2")


def test_a_watch_with_the_api_has_the_idle_devices_and_follows_the_slices(node):
    with node.dpctl.watch("--api") as watch:
        assert [each["id"] for each in watch.opening if each["type"] == "added"] == [
            f"node1/{each}" for each in DEVICES
        ]
        node.driver.publish(devices=[{"name": name} for name in (*DEVICES, "gpu-9")])
        try:
            watch.expect("added", id="node1/gpu-9")
        finally:
            node.driver.publish()
        watch.expect("removed", id="node1/gpu-9")


def test_a_report_of_health_expires_as_it_does_for_the_kubelet(node):
    run(node, "train", "device.attributes['gpu.example.com'].index == 1")

    def health(*options):
        return by_id(node.dpctl.json("list", *options))["node1/gpu-1"]["health"]

    for word in ("Unhealthy", "Healthy"):
        node.driver.set_health("gpu-1", word)
        until(lambda word=word: health() == health("--api") == word, word)
    until(lambda: health() == "Unknown", "the report to expire")
    assert '"Healthy"' in (node.root / "dra_health_state").read_text()


def test_a_drivers_taint_and_its_empty_slice_are_findings(node):
    taint = {"key": f"{DRIVER}/xid", "value": "79", "effect": "NoSchedule"}
    try:
        node.driver.devices = DEVICES | {"gpu-3": {"taints": [taint]}}
        node.driver.publish()
        assert node.dpctl.doctor("--api")["grave"] == ["device-tainted"]
        node.driver.devices = {}
        node.driver.publish()
        assert "has no device" in node.dpctl.doctor("--api")["slice-missing"]["message"]
    finally:
        node.driver.devices = dict(DEVICES)
        node.driver.publish()


def test_claims_that_come_and_go_raise_no_warning(node):
    numbers = itertools.count()

    def run_a_pod():
        run(node, name := f"job{next(numbers)}")
        node.kubectl("delete", f"pod/{name}", f"resourceclaim/{name}")

    # Side by side, since each mostly waits to see whether a claim's state will pass.
    with meanwhile(run_a_pod, run_a_pod), ThreadPoolExecutor(5) as threads:
        reports = list(threads.map(lambda own: node.dpctl.doctor(*own), [(), ("--api",)] * 25))
    assert [each for report in reports for each in report["findings"] if each["severity"] != "info"] == []
    assert next(numbers) >= 4


def test_a_dead_driver_and_the_pods_that_come_and_go_meanwhile(node):
    for name in ("deleted", "forced"):
        run(node, name)
    with driver_killed(node):
        node.apply(claim_for("late"), claiming("late"))
        assert node.dpctl.doctor()["grave"] == ["driver-down"]
        [plugin] = node.dpctl.json("plugins")["plugins"]
        assert (plugin["kind"], plugin["state"], plugin["registered"]) == ("dra", "stale", False)
        node.kubectl("delete", "pod", "deleted", "--wait=false", "--grace-period=1")
        node.kubectl("delete", "pod", "forced", "--force")
        assert doctor_finds(node, "claim-not-released")["claim-not-released"]["subject"] == "default/forced"
        expected = {("claim-unprepared", "default/late")}
        expected |= {("claim-not-released", f"default/{name}") for name in ("deleted", "forced")}

        def consequences():
            findings = node.dpctl.doctor("--api")["findings"]
            return {(each["code"], each["subject"]) for each in findings if each["causedBy"] == "driver-down"}

        until(lambda: consequences() == expected, "each pod's finding", 60)


@pytest.mark.parametrize("fault", ["hang", "the GPU is on fire"])
def test_a_prepare_that_hangs_or_fails(node, fault):
    node.driver.faults[PREPARE] = fault
    node.apply(claim_for("stuck"), claiming("stuck"))
    until(lambda: prepared(node), "the kubelet's entry")
    assert node.dpctl.doctor()["grave"] == []
    if fault != "hang":
        assert fault in doctor_finds(node, "claim-unprepared", "--api")["claim-unprepared"]["evidence"][0]
    found = doctor_finds(node, "claim-unprepared")
    assert found["grave"] == ["claim-unprepared"] and "default/stuck has waited" in found["claim-unprepared"]["message"]


def test_a_lost_cdi_spec(node):
    run(node, "train")
    for spec in node.cdi.iterdir():
        spec.unlink()
    found = node.dpctl.doctor()
    assert (found["grave"], found["allocation-broken"]["subject"]) == (["allocation-broken"], "default/train")


def test_a_pod_that_bypasses_the_scheduler(node):
    bound = claiming("bound")
    bound["spec"]["nodeName"] = "node1"
    node.apply(claim_for("bound"), bound)
    assert "not allowed to use" in doctor_finds(node, "claim-unprepared", "--api")["claim-unprepared"]["evidence"][0]
    assert node.dpctl.doctor()["grave"] == []


def test_an_extended_resource_is_an_ordinary_claim(node):
    node.driver.publish(device_class={"extendedResourceName": "example.com/by-dra"})
    node.apply(pod("legacy", container("main", {"example.com/by-dra": 1})))
    until(lambda: node.pods().get("legacy", {}).get("status", {}).get("phase") == "Running", "the pod")
    assert list(holders(node.dpctl.json("list", "--api")).values()) == [["legacy/main"]]
    assert node.dpctl.doctor("--api")["grave"] == []


def test_a_missing_permission_skips_what_rests_on_it(node):
    node.kubectl("create", "clusterrole", "nodes", "--verb=list,get", "--resource=nodes,pods,events")
    node.kubectl("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--user=viewer")
    config = json.loads((node.dir / "kubeconfig").read_text())
    config["users"][0]["user"]["as"] = "viewer"
    (node.dir / "viewer").write_text(json.dumps(config))
    result = node.run("env", f"KUBECONFIG={node.dir}/viewer", "dpctl", "doctor", "--api")
    assert result.returncode == 3 and "slice-missing" in result.stdout and "cannot list resourceslices" in result.stdout


def test_a_driver_that_the_kubelet_cannot_call(node):
    odd = node.add_driver("odd.example.com", {}, versions=("v9",))
    try:
        assert "v9.DRAPlugin" in node.dpctl.doctor()["driver-unregistered"]["evidence"][0]
    finally:
        odd.stop()
        node.kubectl("delete", "resourceslice", "node1-odd.example.com", "--ignore-not-found")


def test_one_gpu_under_a_plugin_and_a_driver():
    with RealNode(dra=True) as node:
        node.add_driver(DRIVER, DEVICES)
        node.add_plugin("nvidia.com/gpu", {gpu_uuid(0): [0]})
        assert node.dpctl.doctor("--api")["device-served-twice"]["severity"] == "warning"
        until(lambda: "nvidia.com/gpu" in node.kubectl("get", "nodes", "-o", "json"), "the Node to have it")
        run(node, "claimer")
        node.submit(pod("classic", container("main", {"nvidia.com/gpu": 1})))
        found = node.dpctl.doctor("--api")["device-served-twice"]
        assert found["severity"] == "error" and "default/classic and default/claimer" in found["message"]


def test_kubelet_restarts_slices_and_the_state_file():
    with RealNode(dra=True) as node:
        driver, state = node.add_driver(DRIVER, DEVICES), node.root / "dra_manager_state"
        run(node, "train")
        node.stop_kubelet()
        state.write_text("")
        with pytest.raises(RuntimeError, match="dra_manager_state"):
            node.start_kubelet()
        assert node.dpctl.doctor()["grave"][:2] == ["state-file-invalid", "kubelet-down"]
        state.unlink()
        node.start_kubelet()
        until(lambda: not node.kubectl("get", "resourceslices", "-o", "name"), "the kubelet to delete the slices")
        early = node.dpctl.doctor("--api")
        assert "slice-missing" not in early and "slice-missing" in {each["code"] for each in early["skipped"]}
        assert sorted(doctor_finds(node, "slice-missing", "--api")["grave"]) == ["allocation-broken", "slice-missing"]
        driver.publish()
        assert "has forgotten claim default/train" in node.dpctl.doctor("--api")["findings"][0]["message"]
        assert node.dpctl.doctor()["grave"] == []


@pytest.mark.parametrize("version", ["1.32.3", "1.33.4", "1.34.3"])
def test_a_driver_that_freezes_and_dies(version):
    with RealNode(version, dra=True) as node:
        process = node.spawn_driver(DRIVER, "gpu-0", "gpu-1")
        own = claim_for("train")
        if node.minor < 34:
            own["apiVersion"] = "resource.k8s.io/v1beta1"
            own["spec"]["devices"]["requests"] = [{"name": "gpu", "deviceClassName": DRIVER}]
        node.apply(own)
        node.submit(claiming("train"))
        assert holders(node.dpctl.json("list")) == {"node1/gpu-0": ["train/main" if node.minor >= 34 else "train/None"]}
        listed = node.dpctl.json("list", "--api")
        assert (holders(listed), counts(listed)) == ({"node1/gpu-0": ["train/main"]}, {DRIVER: (2, 2, 1, 1)})
        assert node.dpctl.doctor("--api")["grave"] == []
        node.send_signal(process, signal.SIGSTOP)
        frozen = node.dpctl.doctor("--timeout=2s")
        assert frozen["grave"] == ["driver-unresponsive"] and "stopped" in frozen["driver-unresponsive"]["message"]
        node.send_signal(process, signal.SIGKILL)
        process.send_signal(signal.SIGCONT)
        process.wait()
        assert node.dpctl.doctor()["grave"] == ["driver-down"]


def test_a_finished_pod_is_no_holder_before_1_34():
    with RealNode("1.25.3", api=True) as node:
        node.add_plugin("example.com/gpu", {"gpu0": [0]})
        until(lambda: "example.com/gpu" in node.kubectl("get", "nodes", "-o", "json"), "the Node to have it")
        job = pod("job", container("main", {"example.com/gpu": 1}, command=["/bin/true"]))
        job["spec"]["restartPolicy"] = "Never"
        node.create(job)
        node.kubectl("wait", "pod/job", "--for=jsonpath={.status.phase}=Succeeded")
        assert node.held_devices() and holders(node.dpctl.json("list", "--api")) == {}
