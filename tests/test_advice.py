"""An advised command reaches what this run has reached, and can be pasted."""

import re

import pytest

from dpctl.model.advice import AIM, Aim, aimed
from dpctl.render.text import paragraph
from tests.harness.fake_cluster import FakeCluster
from tests.harness.running import Dpctl

CLUSTER = [("--context", "prod eu")]
LOCAL, REMOTE = (
    Aim(CLUSTER, [("--host-root", "/host")]),
    Aim(CLUSTER, pods=[("--daemonset-namespace", "ops")], node="n1"),
)
SAVED = Aim(node="n1", snapshot="n1.json")


@pytest.mark.parametrize(
    ("aim", "text", "expected"),
    [
        (LOCAL, "`dpctl events`", "`dpctl events --host-root /host`"),
        (LOCAL, "`kubectl get pods -A`", "`kubectl get pods -A --context 'prod eu'`"),
        (LOCAL, "`dpctl fit --all-nodes`", "`dpctl fit --all-nodes --context 'prod eu'`"),
        (LOCAL, "`dpctl doctor --explain x`, `dmesg`", None),
        (REMOTE, "`dpctl events`", "`dpctl events --node n1 --context 'prod eu' --daemonset-namespace ops`"),
        (REMOTE, "`dpctl manifest | kubectl apply -f -`", "`dpctl manifest | kubectl apply -f - --context 'prod eu'`"),
        (REMOTE, "Run `dpctl doctor` on the node itself.", None),
        (SAVED, "`dpctl list --unhealthy`", "`dpctl list --unhealthy --from n1.json`"),
        (SAVED, "`dpctl doctor --direct`", "`dpctl doctor --direct --node n1`"),
        (SAVED, "with `kill 812`.", "with `kill 812` on that node."),
    ],
)
def test_a_command_is_aimed_once(aim, text, expected):
    token = AIM.set(aim)
    try:
        assert aimed(text) == aimed(aimed(text)) == (expected or text)
    finally:
        AIM.reset(token)


@pytest.mark.parametrize("width", range(20, 70, 7))
def test_a_command_is_never_wrapped(width):
    command = "`kubectl logs -n gpu-operator nvidia-device-plugin-x7k2p -c main`,"
    text = f"See what the plugin has to say with {command} and then ask `dpctl doctor` again for the rest."
    lines = ["".join(part.text for part in line) for line in paragraph(text, width)]
    assert " ".join(lines).split() == text.split() and any(command in line for line in lines)
    assert all(len(line) <= width or line.strip() == command for line in lines)


def test_the_findings_of_each_node_and_of_a_snapshot(tmp_path):
    cluster = FakeCluster(tmp_path / "bin")
    Dpctl()("snapshot", saved := cluster.folder / "saved.json", "--scenario", "idle-fault")
    for name in ("n1", "n2"):
        cluster.add_node(name, "cat saved.json")
    said = cluster.dpctl("doctor", "--all-nodes", "-o", "wide", "--context", "prod", exits=1).stdout
    assert set(re.findall(r"`dpctl events([^`]*)`", said)) == {
        f" --node {name} --context prod" for name in ("n1", "n2")
    }
    assert f"`dpctl events --from {saved}`" in Dpctl()("doctor", "--from", saved, exits=1).stdout
