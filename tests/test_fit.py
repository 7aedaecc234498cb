"""The fit command, over real sockets."""

import json

import grpc
import pytest

from dpctl.checkpoint.memory import MemoryEntry, encode_memory_state
from dpctl.checkpoint.memory_ledger import charged, idle_machine
from dpctl.model.pods import MemoryBlock
from dpctl.reading.host import Host
from dpctl.subjects.machine.sources import read_machine
from tests.harness.real_node import container, pod
from tests.harness.running import Dpctl

GPU, NIC = "example.com/gpu", "example.com/nic"
GPUS = {f"gpu{n}": [n // 4] for n in range(8)}
CONFIG = "var/lib/kubelet/config.yaml"


@pytest.fixture
def gpus(node):
    """Under single-numa-node, with three free on node 0 and two on node 1."""
    configure(node, "single-numa-node")
    plugin = node.add_plugin(GPU, GPUS, prefer_last=True)
    node.add_pod("small", {"main": {GPU: ["gpu0"]}})
    node.add_pod("a", {"main": {}}, init={"setup": {GPU: ["gpu4"]}})
    node.add_pod("b", {"main": {GPU: ["gpu5"]}})
    return plugin


def configure(node, policy, **more):
    node.write(CONFIG, json.dumps({"kind": "KubeletConfiguration", "topologyManagerPolicy": policy, **more}))


def fit(node, *containers, options=(), exits=0):
    manifest = pod("train", *(container(f"c{n}", limits) for n, limits in enumerate(containers)))
    document = node.dpctl.json("fit", "-f", "-", *options, input=json.dumps(manifest), exits=exits)
    return document["pods"][0] | {
        "codes": {f["code"]: f for f in document["findings"] + document["pods"][0]["findings"]}
    }


def test_a_rejection_has_the_kubelets_words_a_cause_and_checked_remedies(node, gpus):
    result = fit(node, {GPU: 4}, exits=1)
    assert (result["name"], result["verdict"], result["reason"]) == ("train", "reject", "TopologyAffinityError")
    assert result["message"] == "Resources cannot be allocated with Topology locality"
    assert result["cause"] == f"the pod needs 4 {GPU} on one NUMA node; node 0 has 3 free, node 1 has 2"
    assert [(each["name"], each["numa"]) for each in result["containers"]] == [("c0", None)]
    assert result["needs"][0]["numaNodes"] == [{"id": 0, "free": 3}, {"id": 1, "free": 2}]
    assert [remedy["message"] for remedy in result["remedies"]] == [
        "if default/small finished",
        f"with at most {GPU}=3",
        "under the policy best-effort, in container scope",
    ]
    assert gpus.calls == []


def test_an_admitted_pod_has_its_nodes(node, gpus):
    result = fit(node, {GPU: 3}, {GPU: 2})
    assert (result["verdict"], result["reason"]) == ("admit", None)
    assert [(c["numa"], c["devices"][0]["deviceIDs"]) for c in result["containers"]] == [
        ([0], ["gpu1", "gpu2", "gpu3"]),
        ([1], ["gpu6", "gpu7"]),
    ]


def test_what_if(node, gpus):
    assert fit(node, {GPU: 4}, options=["--policy", "best-effort"])["containers"][0]["preferred"] is False
    assert fit(node, {GPU: 3}, {GPU: 2}, options=["--scope", "pod"], exits=1)["verdict"] == "reject"
    assert "not one of none, best-effort" in node.dpctl.fails(
        "fit", "--request", "gpu=1", "--policy", "strict", exits=2
    )


def test_an_unknown_version_is_named_as_assumed(node, gpus):
    assert fit(node, {GPU: 1})["codes"]["version-assumed"]["message"].startswith("1.34 is assumed")
    assert "version-assumed" not in fit(node, {GPU: 1}, options=["--kubelet-version", "1.29"])["codes"]
    assert "version-untested" in fit(node, {GPU: 1}, options=["--kubelet-version", "1.36"])["codes"]


@pytest.mark.parametrize(("version", "named"), [("1.33", True), ("1.34", False)])
def test_before_1_34_a_rejection_names_the_holders(node, gpus, version, named):
    codes = fit(node, {GPU: 4}, options=["--kubelet-version", version], exits=1)["codes"]
    assert ("default/a, default/b, default/small" in codes.get("holders-assumed", {}).get("message", "")) == named


def test_an_unknown_policy_is_skipped_and_said_to_matter(node, gpus):
    (node.root / CONFIG).unlink()
    codes = fit(node, {GPU: 4}, exits=3)["codes"]
    assert "config-unknown" in codes and "restricted or single-numa-node" in codes["policy-decides"]["message"]


def test_an_option_that_is_not_modelled_is_named(node, gpus):
    configure(node, "restricted", topologyManagerPolicyOptions={"prefer-newest": "true"})
    assert fit(node, {GPU: 1})["codes"]["not-modelled"]["subject"] == "prefer-newest"


@pytest.mark.parametrize(
    ("name", "exits"), [("exmaple.com/gpus", 3), ("alpha.kubernetes.io/nvidia-gpu", 1), ("gpu", 3)]
)
def test_an_unknown_resource_gets_the_nearest_name(node, gpus, name, exits):
    node.add_plugin(NIC, {"nic0": [0]})
    finding = fit(node, {name: 1}, exits=exits)["codes"]["resource-unknown"]
    assert finding["severity"] == "warning" and finding["fix"] == f"The nearest known name is {GPU}."


def test_direct_asks_for_the_list_and_the_preference_and_never_allocates(node, gpus):
    configure(node, "restricted")
    nics = node.add_plugin(NIC, {"nic0": [0], "nic1": [1], "nic2": [1], "nic3": [0]}, prefer_last=True)
    other = {NIC: 1, GPU: 3}
    result = fit(node, {NIC: 3}, other, exits=1)
    assert result["verdict"] == "depends" and result["codes"]["preference-not-asked"]["fix"] is None
    result = fit(node, {NIC: 3}, other, options=["--direct"])
    assert result["containers"][0]["devices"][0]["deviceIDs"] == ["nic3", "nic1", "nic2"]
    assert [call for call, _ in nics.calls] == ["ListAndWatch", "GetPreferredAllocation"]


def test_a_failing_preference_is_a_rejection(node, gpus):
    gpus.before["GetPreferredAllocation"] = lambda call: call.abort(grpc.StatusCode.INVALID_ARGUMENT, "no")
    result = fit(node, {GPU: 1}, options=["--direct"], exits=1)
    message = result["message"]
    assert result["remedies"] == []
    assert "GetPreferredAllocation rpc failed with err: rpc error: code = InvalidArgument desc = no" in message


def test_direct_opens_no_harmful_stream(node):
    plugin = node.add_plugin(
        "nvidia.com/gpu", {"GPU-0650a168-e770-4ea8-8ac3-8a1d419763e0": [0]}, socket="nvidia-gpu.sock"
    )
    assert fit(node, {"nvidia.com/gpu": 1}, options=["--direct"], exits=3)["verdict"] == "admit"
    assert plugin.calls == []


def test_a_dead_plugin_is_blamed(node, gpus):
    node.kill_plugin(gpus)
    for options in ([], ["--direct"]):
        result = fit(node, {GPU: 1}, options=options, exits=1)
        assert result["reason"] == "TopologyAffinityError" and "its plugin is down" in result["cause"]
        assert result["remedies"] == []


def test_without_a_kubelet_there_is_no_answer(node, gpus):
    node.stop_kubelet()
    assert "the kubelet is down" in node.dpctl.fails("fit", "--request", f"{GPU}=1")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "no pod is given"),
        ("-f x --request cpu=1", "both describe the pod"),
        ("--request cpu", "NAME=QUANTITY"),
        ("--request memory=1GB", "not a quantity"),
        ("--request mem=1Gi", "this node has no resource mem"),
        ("--request cpu=1 --socket example.com_gpu.sock", "which no pod asks for"),
        ("--request gpu=0.5", "whole number"),
        (f"--request gpu=1 --request {GPU}=2", "given twice"),
    ],
)
def test_wrong_usage(node, gpus, options, words):
    assert words in node.dpctl.fails("fit", *options.split(), exits=2)


def test_several_pods_are_each_judged_alone(node, gpus):
    text = "\n---\n".join(json.dumps(pod(name, container("c", {GPU: n}))) for name, n in (("x", 3), ("y", 4), ("z", 3)))
    assert node.dpctl("fit", "-f", "-", "-o", "name", input=text, exits=1).stdout == "x\nz\n"
    result = node.dpctl("fit", "-f", "-", "--no-headers", input=text, exits=1)
    assert result.stdout.splitlines()[1].split() == ["default/y", "reject", "TopologyAffinityError"]
    assert "as if the others did not come" in result.stderr


def test_a_manifests_text_stays_text(node, gpus):
    text = json.dumps(pod("\x1b[31m[red]", container("\x07", {GPU: 1, "a.b/\x1b": 1})))
    result = node.dpctl("fit", "-f", "-", "-o", "wide", input=text, exits=3)
    assert "\\x1b[31m[red]" in result.stdout and not {"\x1b", "\x07"} & set(result.stdout + result.stderr)


def test_wide_shows_hints_and_fits_a_terminal():
    options = ["--request", "gpu=3,cpu=8,memory=16Gi", "--policy", "restricted", "-o", "wide"]
    with Dpctl().terminal("--demo", "fit", *options) as terminal:
        assert terminal.finish() == 1
        rows = [line.split() for line in terminal.text.splitlines()]
    assert ["nvidia.com/gpu", "<none>", "{0-1}"] in rows and ["cpu", "{0}", "{1}", "{0-1}"] in rows
    assert max(map(len, terminal.raw.decode().split())) < 80


def test_memory_that_a_starting_pod_will_release_is_named(node, gpus):
    entries = [MemoryEntry("uid-a", "setup", (MemoryBlock("memory", 30 << 30, (0, 1)),))]
    nodes, _ = charged(idle_machine(read_machine(Host(str(node.root))), ()), entries)
    node.write("var/lib/kubelet/memory_manager_state", encode_memory_state(1, "Static", nodes, entries))
    result = fit(node, {"cpu": 1, "memory": "4Gi"}, exits=1)
    assert "default/a" in result["codes"]["memory-transient"]["message"]


def test_a_remedy_says_what_it_rests_on(node):
    configure(node, "single-numa-node")
    node.add_plugin(GPU, GPUS)
    result = fit(node, {GPU: 5, "cpu": "500m"}, exits=1)
    assert (
        result["remedies"][-1]["policy"] == "restricted" and {"hidden-devices", "general-fit"} <= result["codes"].keys()
    )


def test_too_many_picks_under_best_effort_are_sampled_and_one_pod_over_the_limit_spares_the_rest(node):
    configure(node, "best-effort")
    node.add_plugin(GPU, {f"gpu{n}": [n % 2] for n in range(9000)})
    result = fit(node, {GPU: 5000}, {GPU: 1})
    assert "one-pick" in result["codes"] and [each["numa"] for each in result["containers"]] == [[0, 1], None]
    pods = (pod("large", container("a", {GPU: 5000}), container("b", {GPU: 1})), pod("small", container("a", {GPU: 1})))
    result = node.dpctl("fit", "-f", "-", "--policy", "restricted", "-o", "name", input=json.dumps(pods), exits=3)
    assert result.stdout == "small\n" and "for default/large, the answer needs more than the limit" in result.stderr
