"""--node and --all-nodes, through a kubectl that answers from files. tests/e2e has the real one."""

import asyncio
import json
import os
import signal
import subprocess
import time

import pytest

from dpctl.snapshot.envelope import seal
from dpctl.subjects.api.read.kubectl import Kubectl
from tests.harness.fake_cluster import FakeCluster
from tests.harness.running import Dpctl, counts, is_gone, until

GPU = "example.com/gpu"
HANG = 'sleep 600 & echo $! > "hung-$pod"; wait'


@pytest.fixture
def cluster(tmp_path):
    return FakeCluster(tmp_path / "bin")


@pytest.fixture
def gpus(node):
    plugin = node.add_plugin(GPU, {f"gpu{n}": [n // 2] for n in range(4)})
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})
    return plugin


def saved(node, cluster, name: str) -> str:
    node.dpctl("snapshot", cluster.folder / name)
    return f"cat {name}"


def rows(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines()]


def test_every_command_has_a_node_column_and_each_nodes_own_document(node, gpus, cluster):
    node.stale_socket(node.plugin_dir / "old.sock")
    for name in ("n10", "n2"):
        cluster.add_node(name, saved(node, cluster, "same"), capacity={GPU: 4})
    for command in ("list", "plugins", "topology", "doctor", f"fit --request {GPU}=1"):
        table = rows(cluster.dpctl(*command.split(), "--all-nodes").stdout)
        assert table[0][0] == "NODE" and table[1][0] == "n2", command
        bare = rows(cluster.dpctl(*command.split(), "--all-nodes", "--no-headers").stdout)
        assert list(dict.fromkeys(row[0] for row in bare)) == ["n2", "n10"]
        document = cluster.dpctl.json(*command.split(), "--all-nodes")
        assert [item["node"] for item in document["items"]] == ["n2", "n10"] and document["unanswered"] == []
        assert cluster.dpctl.json("--node", "node/n10", *command.split()) == document["items"][1]
    assert cluster.dpctl("list", "--pod", "train", "--node=n2,n10", "-o", "name").stdout.split() == [
        f"n2/{GPU}/gpu0",
        f"n10/{GPU}/gpu0",
    ]


def test_the_node_object_adds_capacity_and_the_version(node, gpus, cluster):
    node.fail_device(gpus, "gpu0")
    node.fail_device(gpus, "gpu3")
    cluster.add_node("sick", saved(node, cluster, "sick"), capacity={GPU: 4})
    cluster.add_node("lagging", "cat sick", capacity={GPU: 0})
    cluster.add_node("large", "cat sick", capacity={GPU: "3k"})
    lagging, large, sick = cluster.dpctl.json("list", "--all-nodes")["items"]
    assert counts(sick)[GPU] == (4, 2, 1, 2) and sick["resources"][0]["unhealthy"] == 2
    assert counts(lagging)[GPU][0] is None and counts(large)[GPU][0] == 3000
    assert "1 idle unhealthy device" in cluster.dpctl("list", "--node", "sick", "--unhealthy").stderr
    assert counts(cluster.dpctl.json("list", "--node", "sick", "--free", "--summary"))[GPU] == (2, 2, 0, 2)
    diagnosis = cluster.dpctl.doctor("--node", "sick")
    assert diagnosis["grave"] == ["held-device-unhealthy", "device-unhealthy"]
    assert "device-unhealthy" not in [each["code"] for each in diagnosis["skipped"]]
    assert cluster.dpctl.json("fit", "--request", "gpu=1", "--node", "sick")["kubeletVersion"] == "1.33.4"


def test_doctor_finds_the_sick_nodes(node, gpus, cluster):
    cluster.add_node("well", saved(node, cluster, "well"), capacity={GPU: 4})
    assert "1 node answered, with no error or warning" in cluster.dpctl("doctor", "--all-nodes").stdout
    node.kill_plugin(gpus)
    cluster.add_node("sick", saved(node, cluster, "sick"), capacity={GPU: 4})
    assert rows(cluster.dpctl("doctor", "--all-nodes", exits=1).stdout)[1][:3] == ["sick", "error", "resource-lost"]
    assert cluster.dpctl("doctor", "--all-nodes", "-o", "name", exits=1).stdout == "sick\n"
    assert cluster.dpctl("doctor", "--all-nodes", "-o", "name", "--fail-on", "never").stdout == "sick\n"
    assert cluster.dpctl("doctor", "--node", "sick", "-o", "name", exits=1).stdout.startswith(f"resource-lost={GPU}")
    assert "so: node-differs, socket-stale" in cluster.dpctl("doctor", "--all-nodes", exits=1).stdout
    assert "`dpctl plugins --node sick`" in cluster.dpctl("list", "--all-nodes").stderr
    cluster.add_node("unready", "cat well", ready="False")
    assert "unready: NotReady" in cluster.dpctl("doctor", "--node", "unready", exits=1).stderr
    assert "next: " in cluster.dpctl("doctor", "--all-nodes", "-o", "wide", "--fail-on", "never").stdout


def test_fit_says_where_a_pod_would_run(node, cluster):
    cluster.add_node("cpu-only", saved(node, cluster, "empty"))
    node.add_plugin(GPU, {f"gpu{n}": [n // 2] for n in range(4)})
    free = saved(node, cluster, "free")
    cluster.add_node("free", free, capacity={GPU: 4})
    cluster.add_node("cordoned", free, capacity={GPU: 4}, spec={"unschedulable": True})
    for name, key in (("reserved", "team"), ("gpu-taint", GPU)):
        cluster.add_node(name, free, capacity={GPU: 4}, spec={"taints": [{"key": key, "effect": "NoSchedule"}]})
    node.add_pod("a", {"main": {GPU: ["gpu0", "gpu2"]}})
    cluster.add_node("split", saved(node, cluster, "split"), capacity={GPU: 4})
    ask = ["fit", "--all-nodes", "--policy", "single-numa-node", "--request"]
    found = {item["node"]: item["pods"][0] for item in cluster.dpctl.json(*ask, "gpu=2")["items"]}
    assert {name: (pod["verdict"], *pod["obstacles"]) for name, pod in found.items()} == {
        "cordoned": ("admit", "it is cordoned"),
        "cpu-only": ("admit", f"it offers no {GPU}"),
        "free": ("admit",),
        "gpu-taint": ("admit",),
        "reserved": ("admit", "the pod does not tolerate team:NoSchedule"),
        "split": ("reject",),
    }
    assert "toleration-assumed" in [each["code"] for each in found["gpu-taint"]["findings"]]
    assert cluster.dpctl(*ask, "gpu=2", "-o", "name").stdout.split() == ["free", "gpu-taint"]
    assert "on none of the 6 nodes" in cluster.dpctl(*ask, "gpu=3", exits=1).stdout
    assert ["cordoned", "request", "blocked"] in [row[:3] for row in rows(cluster.dpctl(*ask, "gpu=2").stdout)]
    alone = cluster.dpctl("fit", "--node", "cordoned", "--request", "gpu=2", exits=1).stdout
    assert "Blocked:      it is cordoned" in alone and "VERDICT" not in alone
    assert "no resource tpu" in cluster.dpctl.fails(*ask, "tpu=1", exits=2)


def test_fit_recommends_no_node_that_is_too_small_or_would_hang(cluster):
    frozen = ["--demo", "--scenario", "frozen-plugin", "--timeout", "3s"]
    Dpctl()(*frozen, "snapshot", cluster.folder / "frozen")
    Dpctl()("--demo", "snapshot", cluster.folder / "good")
    for name, saved_as, cpus in (("frozen", "frozen", 96), ("small", "good", "1500m"), ("good", "good", 96)):
        cluster.add_node(name, f"cat {saved_as}", capacity={"nvidia.com/gpu": 7, "cpu": cpus})
    items = cluster.dpctl.json("fit", "--all-nodes", "--request", "gpu=1,cpu=2")["items"]
    hang = "the plugin for nvidia.com/gpu does not answer, so admission would hang"
    assert [item["pods"][0]["obstacles"] for item in items] == [[hang], [], ["it offers only 1.5 CPUs"]]
    assert hang in Dpctl()("--from", cluster.folder / "frozen", "fit", "--request", "gpu=1", exits=1).stdout
    Dpctl()("--from", cluster.folder / "frozen", "fit", "--request", "kvm=1")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo hi", "its pod sent no snapshot, but 'hi'"),
        ("true", "is empty Ask again"),
        ("echo 'command terminated with exit code 255' >&2; exit 255", "exit code 255 Run `dpctl doctor` on the node"),
        ("printf 'MemoryError\\ncommand terminated with exit code 1' >&2; exit 1", "code 1, after: MemoryError"),
        ("""echo "pods \\"$pod\\" is forbidden: cannot get resource \\"pods\\"" >&2; exit 1""", "right to get pods"),
    ],
)
def test_nodes_that_fail_alike_share_their_cause_and_advice(cluster, script, said):
    for name in ("n1", "n2"):
        cluster.add_node(name, script)
    message = " ".join(cluster.dpctl.fails("doctor", "--all-nodes").split())
    assert message.startswith("error: n1, n2: ") and said in message


def test_a_timeout_prints_nothing_but_its_error(cluster):
    for number in range(20):
        cluster.add_node(f"n{number}", "exec sleep 600")
    assert len(cluster.dpctl.fails("doctor", "--all-nodes", "--node-timeout", "2s").splitlines()) == 2


def test_each_node_that_fails_is_named_and_the_rest_answer(node, gpus, cluster):
    good = saved(node, cluster, "good")
    refusal = "Error from server: error dialing backend: dial tcp 192.0.2.9:10250: connect: connection refused"
    cluster.add_node("a-hung", HANG)
    cluster.add_node("cut", "head -c 900 good")
    cluster.add_node(
        "dead", f"echo 'E1225 05:21:48.5 7 log.go:1] noise' >&2; echo '{refusal}' >&2; exit 1", ready="Unknown"
    )
    cluster.add_node("elsewhere", Dpctl(options=["--host-root", cluster.folder]))
    cluster.add_node("endless", "exec cat /dev/zero")
    cluster.add_node("good", f"echo 'Defaulted container' >&2; {good}")
    cluster.add_pod("dpctl-old", "good", "exit 1", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    cluster.add_node("no-pod", None)
    cluster.add_node("pulling", good, waiting="ImagePullBackOff")
    result = cluster.dpctl("list", "--all-nodes", "--node-timeout", "8s", "--concurrency", "2", "-o", "json", exits=3)
    document = json.loads(result.stdout)
    assert [item["node"] for item in document["items"]] == ["good"]
    causes = {each["node"]: each["error"] for each in document["unanswered"]}
    expected = {
        "a-hung": "no answer within 8s",
        "cut": "cut short",
        "dead": "NotReady, and the API server cannot reach its kubelet (connection refused)",
        "elsewhere": "/var/lib/kubelet/device-plugins",
        "endless": "over the limit of 128 MiB",
        "no-pod": "no dpctl pod",
        "pulling": "ImagePullBackOff",
    }
    assert list(causes) == list(expected)
    for name, part in expected.items():
        assert part in causes[name] and f"error: {name}: {causes[name]}" in result.stderr
    assert until(lambda: is_gone(cluster.folder / "hung-dpctl-a-hung"), "the hung call to be ended")


def test_concurrency_is_bounded_and_a_slow_node_holds_up_no_other(node, gpus, cluster):
    good = saved(node, cluster, "good")
    # The first answers only once the last has been asked.
    cluster.add_node("n0", f"until [ -f last ]; do sleep 0.05; done; {good}")
    for number in range(1, 9):
        cluster.add_node(f"n{number}", f"mkdir lock || exit 1; sleep 0.05; rmdir lock; {good}")
    cluster.add_node("n9", f"touch last; {good}")
    assert len(cluster.dpctl.json("list", "--all-nodes", "--concurrency", "2")["items"]) == 10


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_every_kubectl(cluster, number):
    cluster.add_node("hung", HANG)
    pid_file = cluster.folder / "hung-dpctl-hung"
    with subprocess.Popen(cluster.dpctl.argv("doctor", "--all-nodes"), stderr=subprocess.PIPE) as process:
        until(lambda: pid_file.exists() and pid_file.read_text(), "the call")
        process.send_signal(number)
        assert (process.communicate()[1], process.returncode) == (b"", 128 + number)
    assert until(lambda: is_gone(pid_file), "the call to be ended")


async def test_a_call_that_is_cancelled_as_kubectl_starts_ends(folder, monkeypatch):
    (folder / "kubectl").write_text("#!/bin/sh\nsleep 600\n")
    (folder / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    for turns in range(1, 8):
        call = asyncio.create_task(Kubectl(timeout=600).run("get", limit=100))
        for _ in range(turns):
            await asyncio.sleep(0)
        time.sleep(0.05)  # the shell starts its own child meanwhile
        call.cancel()
        await asyncio.wait([call], timeout=30)
        assert call.cancelled(), turns


def test_a_terminal_gets_login_prompts_progress_and_a_fitted_table(node, gpus, cluster):
    name = "ip-10-120-211-103.ap-southeast-2.compute.internal"
    cluster.add_node(name, f"until [ -f go ]; do sleep 0.05; done; {saved(node, cluster, 'good')}", capacity={GPU: 4})
    cluster.before_each_call("[ -f token ] || { printf 'Password: ' >&2; read word; touch token; }")
    with cluster.dpctl.terminal("list", "--all-nodes") as screen:
        screen.wait_for("Password:")
        screen.type("secret\n")
        screen.wait_for(f"0 of 1 node; waiting for {name}")
        (cluster.folder / "go").touch()
        assert screen.finish() == 0
        assert (
            f"{name}, {GPU}\n  gpu0  Healthy  0     default/train/main" in screen.text and "waiting" not in screen.text
        )


def test_streams_are_opened_only_where_the_node_itself_would(node, gpus, cluster):
    nics = node.add_plugin("example.com/nic", {"nic0": None})
    nvidia = node.add_plugin("nvidia.com/gpu", {"GPU-8ca59966-66ce-4b36-8512-bd1311072231": [0]})
    cluster.add_node("n1", node.dpctl, capacity={GPU: 4})
    for command in (
        "doctor",
        "plugins --direct",
        f"plugins --socket {gpus.socket.name}",
        "fit --request cpu=1 --direct",
    ):
        cluster.dpctl(*command.split(), "--all-nodes")
    assert (gpus.streams, nics.streams) == (0, 0)
    assert "warning: " in cluster.dpctl("list", "nic", "--direct", "--all-nodes").stderr
    assert (gpus.streams, nics.streams) == (0, 1)
    assert "refused" in cluster.dpctl("list", "--direct", "--all-nodes", exits=3).stderr and nvidia.streams == 0


def test_kubectl_gets_the_users_choices(node, cluster):
    cluster.add_node("n1", saved(node, cluster, "good"), namespace="ops")
    assert "There are some in ops" in cluster.dpctl.fails("plugins", "--all-nodes")
    assert not any(call.startswith("exec") for call in cluster.calls)
    choices = ["--context", "lab", "-l", "a in (b, c)", "--timeout", "500ms"]
    cluster.dpctl("plugins", "--all-nodes", *choices, env={"DPCTL_DAEMONSET_NAMESPACE": "ops", "DPCTL_HOST_ROOT": "/x"})
    assert "--context=lab get nodes -o json --selector=a in (b, c)" in cluster.calls
    [call] = [each for each in cluster.calls if " exec " in each]
    assert call.startswith("--context=lab exec --namespace ops dpctl-n1") and call.endswith("--timeout=0.500000")


def test_nodes_that_the_daemonset_is_not_for_are_left_out(node, cluster):
    cluster.add_node("gpu1", saved(node, cluster, "good"), labels={"gpu": "yes"}, selector={"gpu": "yes"})
    cluster.add_node("cpu1", None)
    assert cluster.dpctl.json("doctor", "--all-nodes")["leftOut"] == ["cpu1"]
    assert "cpu1: it has no dpctl pod" in cluster.dpctl.fails("doctor", "--node", "cpu1")
    assert "no node gpu2" in cluster.dpctl.fails("doctor", "--node", "gpu2")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'error: You must be logged in' >&2; exit 1", "cannot list nodes: You must be logged in"),
        ("echo 'Welcome!'", "not a list of nodes"),
        ("exec sleep 600", "no answer within 3s"),
        ("exit 0", "the cluster has no nodes"),
    ],
)
def test_a_cluster_that_cannot_be_listed(cluster, script, cause):
    cluster.before_each_call(script)
    assert cause in cluster.dpctl.fails("list", "--all-nodes", "--node-timeout", "3s")


def test_without_kubectl(tmp_path):
    assert "cannot run kubectl" in Dpctl().fails("list", "--all-nodes", env={"PATH": str(tmp_path)})


@pytest.mark.parametrize(
    "words",
    [
        "list --node a --all-nodes",
        "list -l a=b",
        "list --node=-x",
        "list gpu --all-nodes --direct --force",
        "list --all-nodes --from -",
        "list --all-nodes --kubelet-root /x",
        "--all-nodes metrics",
        "allocate gpu --dry-run --all-nodes",
        "allocate gpu --id gpu0 --dry-run --node a --force",
        "allocate gpu --pre-start --node a",
        "watch gpu --direct --force --node a",
        "--node a checkpoint repair --write",
        "snapshot - --all-nodes",
        "doctor --all-nodes --ignore nonsense",
        "fit --all-nodes --request cpu=1 --policy nonsense",
    ],
)
def test_wrong_usage_calls_nothing(cluster, words):
    assert "error: " in cluster.dpctl.fails(*words.split(), exits=2) and cluster.calls == []


def test_the_demo_has_a_fleet():
    assert Dpctl()("--demo", "doctor", "--all-nodes", "-o", "name", exits=1).stdout.split() == ["gpu2", "gpu3", "gpu4"]


def test_a_wrongly_typed_snapshot_costs_only_its_own_nodes_answer(node, gpus, cluster):
    cluster.add_node("good", saved(node, cluster, "good"), capacity={GPU: 4})
    whole = json.loads(node.dpctl("snapshot", "-").stdout)["captured"]
    whole["sources"]["sockets"]["kept"][0]["registered"] = "yes"
    (cluster.folder / "odd.json").write_bytes(seal(whole))
    cluster.add_node("odd", f"cat {cluster.folder}/odd.json")
    answers = cluster.dpctl.json("plugins", "--all-nodes", exits=3)
    assert [item["node"] for item in answers["items"]] == ["good"]
    assert "registered should be true or false" in answers["unanswered"][0]["error"]


@pytest.mark.parametrize("redirection", ["", ">/dev/null", "2>/dev/null"])
def test_a_login_helper_that_keeps_the_pipes_is_neither_awaited_nor_killed(node, gpus, cluster, redirection):
    cluster.add_node("one", saved(node, cluster, "one.json"))
    waits = "for n in $(seq 600); do [ -f go ] && break; sleep 0.1; done"
    cluster.before_each_call(f"({waits}; echo out; echo err >&2; echo >> survived) {redirection} &")
    try:
        assert "gpu3" in cluster.dpctl("list", "--all-nodes").stdout
    finally:
        (cluster.folder / "go").touch()
    survived = cluster.folder / "survived"
    until(lambda: survived.exists() and len(survived.read_text()) == len(cluster.calls), "every helper to write")


async def test_nothing_that_kubectl_wrote_is_lost_beside_a_login_helper(folder, monkeypatch):
    (folder / "kubectl").write_text("#!/bin/sh\nsleep 5 &\nseq 200000\necho last words >&2\n")
    (folder / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setattr("dpctl.subjects.api.read.kubectl._LAST_WORDS", 0)
    reply = await Kubectl(timeout=60).run("get", limit=1 << 24)
    assert reply.data.split() == [b"%d" % n for n in range(1, 200001)] and reply.lines == ["last words"]
