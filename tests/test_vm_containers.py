"""Containers on a real kernel, as tests/vm/container_story.py left them. tests/vm asks the same of a new run."""

import json

import pytest

from tests.harness.running import PROJECT, Dpctl
from tests.vm.board import ADDRESS

SNAPSHOTS = PROJECT / "tests/snapshots/vm"
SETUPS = ("v2-systemd", "v1-systemd", "v2-cgroupfs")


@pytest.fixture(scope="module", params=SETUPS)
def story(request):
    return SNAPSHOTS / request.param


def at(story, stage: str) -> Dpctl:
    return Dpctl(options=["--from", story / f"{stage}.json"])


def access(dpctl: Dpctl, pod: str) -> str:
    [container] = json.loads(dpctl.run("describe", "pod", f"{pod}-node1", "-o", "json").stdout)["containers"]
    [device] = container["devices"]
    return device["access"]


def findings(dpctl: Dpctl) -> dict[tuple[str, str], dict]:
    """By code, and by pod or address."""
    found = dpctl.doctor()["findings"]
    return {(each["code"], each["subject"].removeprefix("default/").removesuffix("-node1")): each for each in found}


def has_systemd(story) -> bool:
    return (story / "reloaded.json").exists()


class TestStory:
    def test_access_agrees_with_every_real_open(self, story):
        opens = json.loads((story / "opens.json").read_text())
        judged = {stage: {pod: access(at(story, stage), pod) for pod in pods} for stage, pods in opens.items()}
        assert json.loads(json.dumps(judged).replace("at-risk", "ok")) == opens
        assert {result for pods in opens.values() for result in pods.values()} == {"ok", "missing", "denied", "wrong"}

    def test_a_privileged_pod_and_a_monitor_are_normal(self, story):
        diagnosis = at(story, "healthy")("doctor")
        assert (diagnosis.stdout + diagnosis.stderr).startswith("node1: no error or warning in 4 GPUs")

    def test_busy_shows_the_holders_process_and_the_monitor(self, story):
        [device] = at(story, "healthy").json("list", "--busy", "--exit-code", exits=1)["devices"]
        users = [
            (user["process"], user["holder"] and user["holder"]["pod"], user["granted"]) for user in device["users"]
        ]
        assert (device["id"], users) == (ADDRESS["gpu0"], [("sleep", "plain-node1", True), ("gpud", None, False)])

    def test_each_fault_is_found_and_no_other(self, story):
        found = findings(at(story, "faults"))
        expected = {
            ("device-access-lost", "user"): "refuse user 1000",
            ("device-not-in-container", "off"): "HOOK_VISIBLE_DEVICES=none",
            ("device-not-in-container", "cdi"): "did not apply the CDI spec",
            ("device-used-without-grant", ADDRESS["gpu0"]): "(miner)",
            ("device-used-without-grant", ADDRESS["gpu3"]): "of pod default/admin-node1",
            ("allocation-bypassed", "peeker"): "sees all 4",
            ("cpuset-drift", "plain"): "on CPUs 0 instead of 1",
        }
        if has_systemd(story):
            expected["device-access-at-risk", "hooked"] = "daemon-reload"
        # The recorded snapshots are from before dpctl asked the runtime.
        if ("cdi-disabled", "containerd") in found:
            expected["cdi-disabled", "containerd"] = "ignores CDI"
        assert found.keys() == expected.keys()
        assert [words for key, words in expected.items() if words not in found[key]["message"]] == []
        assert found["allocation-bypassed", "peeker"]["severity"] == "info"

    def test_the_printed_commands_restore_access(self, story):
        if has_systemd(story):
            assert findings(at(story, "reloaded"))["device-access-lost", "hooked"]["commands"][0].startswith(
                "systemctl"
            )
        assert [access(at(story, "restored"), pod) for pod in ("user", "hooked")] == ["ok", "ok"]

    def test_renumbered_gpus_and_a_deleted_pods_process(self, story):
        found = findings(at(story, "renumbered"))
        assert f"now leads to GPU 1 ({ADDRESS['gpu1']})" in found["device-wrong", "plain"]["message"]
        assert "is held by default/user-node1" in " ".join(found["device-wrong", "plain"]["evidence"])
        assert "of deleted pod" in found["device-used-without-grant", ADDRESS["gpu3"]]["message"]

    def test_the_daemonset_sees_what_its_capabilities_allow(self, story):
        if not has_systemd(story):
            pytest.skip("the DaemonSet is tried with the systemd driver")
        deep, plain = at(story, "reloaded-from-a-deep-pod"), at(story, "faults-from-a-pod")
        assert findings(deep).keys() == findings(at(story, "reloaded")).keys()
        # The VM's kubelet is in a shared folder, where the pod cannot ask its version.
        assert "skipped" not in deep.run("doctor", "--kubelet-version", "1.34").stdout
        assert findings(plain).keys() >= {("device-access-at-risk", "hooked"), ("cpuset-drift", "plain")}
        assert "CAP_SYS_PTRACE" in plain.run("doctor", "-o", "wide").stdout and access(plain, "plain") == "unknown"
        assert plain.doctor()["complete"] and "containers" in plain.doctor()["notChecked"]
        assert plain.run("list", "--busy").returncode == 3
