"""What keeps a pod from running although the kubelet would not reject it."""

from dataclasses import replace

import pytest

from dpctl import Settings, Unresponsive, Version
from dpctl.admission.masks import Effort
from dpctl.admission.node_choice import obstacles
from dpctl.admission.remedies import remedies
from dpctl.admission.stall import stall_cause
from dpctl.capture import Reading
from dpctl.fit.node_notes import node_notes
from dpctl.fit.predictor import Predictor
from dpctl.model.cluster import NodeChoice, NodeObject, Taint, Toleration
from dpctl.model.fit import ChangePolicy, Fit
from dpctl.model.kubelet import KubeletState
from dpctl.model.machine import Machine, NumaNode
from dpctl.model.plugins import PluginInfo
from dpctl.node.join import join
from dpctl.render.fit import fit_sections
from dpctl.render.output import Format, Output
from dpctl.subjects.kubelet.sources import ALLOCATABLE
from dpctl.subjects.machine.sources import MACHINE
from tests.harness.captures import ROOT, BuiltNode
from tests.harness.stocks import GPU, NIC, decided, rules, spec, stock

NVIDIA = "nvidia.com/gpu"
NODE_OBJECT = NodeObject("node1", "v1.36.0", True, False, {}, (), {}, {})
ALLOW_34 = (("max-allowable-numa-nodes", "34"),)


@pytest.fixture
def node():
    built = BuiltNode()
    built.add_plugin(GPU, {"gpu0": [0], "gpu1": [1]})
    return built


def predictor_for(node, **settings):
    capture = replace(node.capture(), node_object=settings.get("node_object"))
    return Predictor(capture, join(capture), Settings(**settings))


def fit(node, limits, **settings):
    predictor, pod = predictor_for(node, **settings), spec(limits)
    return predictor.explain(pod, predictor.decide(pod))


def add_dra_driver(node):
    socket = f"{ROOT}/plugins_registry/gpu.nvidia.com-reg.sock"
    info = PluginInfo("DRAPlugin", "gpu.nvidia.com", "/dra.sock", ())
    node.add_plugin("none/none", {}, socket=socket, registered=None, info=info)


def give_numa_nodes(node, count):
    nodes = (NumaNode(n, (n,), 16 << 30, 8 << 30, (), ()) for n in range(count))
    node.readings[MACHINE] = Reading(Machine(tuple(nodes)))


def stall(pod, machine, kubelet):
    return stall_cause(decided(pod, machine, kubelet), machine, kubelet, Effort())


@pytest.mark.parametrize("name", [NVIDIA, "nvidia.com/mig-2g.10gb", "amd.com/gpu", "rdma/hca", "intel.com/sriov_a"])
def test_a_device_that_the_node_lacks_blocks_the_pod(node, name):
    result = fit(node, {name: 1})
    assert result.obstacles == (f"no plugin on this node serves {name}",) and not result.would_run


@pytest.mark.parametrize(
    "limits",
    [{"nvidia.com/gpumem": 3000}, {"nvidia.com/gpucores": 30}, {"example.com/licence": 1}, {NVIDIA: 0}],
)
def test_a_request_that_needs_no_plugin_passes(node, limits):
    result = fit(node, {GPU: 1, **limits})
    assert result.would_run and result.obstacles is None


def test_the_node_object_settles_what_the_node_has(node):
    assert fit(node, {NVIDIA: 1}, node_object=NODE_OBJECT).obstacles == (f"it offers no {NVIDIA}",)
    assert fit(node, {NVIDIA: 1}, node_object=NODE_OBJECT._replace(allocatable={NVIDIA: 1})).would_run


@pytest.mark.parametrize("node_object", [None, NODE_OBJECT])
@pytest.mark.parametrize(
    ("minor", "gate", "has_driver", "depends"),
    [
        (36, None, True, True),
        (34, True, True, True),
        (36, None, False, False),
        (36, False, True, False),
        (35, None, True, False),
    ],
)
def test_the_verdict_depends_where_a_dra_driver_might_serve(node, node_object, minor, gate, has_driver, depends):
    node.version = Version(1, minor, 0)
    if gate is not None:
        node.config["featureGates"] = {"DRAExtendedResource": gate}
    if has_driver:
        add_dra_driver(node)
    result = fit(node, {NVIDIA: 1}, node_object=node_object)
    assert not result.would_run
    assert (result.verdict == "depends") == depends
    assert bool(result.obstacles) != depends
    assert any(each.subject == "DRAExtendedResource" for each in result.findings) == depends


def test_a_dra_driver_changes_nothing_for_other_pods(node):
    node.version = Version(1, 36, 0)
    add_dra_driver(node)
    result = fit(node, {GPU: 1, "nvidia.com/gpumem": 3000})
    findings = [*result.findings, *node_notes(predictor_for(node).inputs, [result.pod])]
    assert result.would_run and "DRAExtendedResource" not in [each.subject for each in findings]
    assert fit(node, {GPU: 3, NVIDIA: 1}).verdict == "reject"


def test_the_text_names_the_dra_driver(node):
    node.version = Version(1, 36, 0)
    add_dra_driver(node)
    whole = Fit(node.version, predictor_for(node).rules.config, (fit(node, {NVIDIA: 1}),))
    text = str(fit_sections(whole, Output(Format.TABLE)))
    assert "depends on a DRA driver" in text and "the DRA driver gpu.nvidia.com might" in text
    assert "Would fit" not in text


@pytest.mark.parametrize("policy", ["best-effort", "restricted", "single-numa-node"])
def test_34_numa_nodes_stall_under_every_policy_but_none(node, policy):
    give_numa_nodes(node, 34)
    node.config |= {"topologyManagerPolicy": policy, "topologyManagerPolicyOptions": dict(ALLOW_34)}
    result = fit(node, {GPU: 1})
    assert not result.would_run and "34 NUMA nodes" in result.obstacles[0]
    assert result.remedies == (ChangePolicy("none", "container"),)
    assert "34 NUMA nodes" in node.doctor()["admission-stalls"]["message"]
    assert fit(node, {}).would_run


@pytest.mark.parametrize(("policy", "version"), [("none", Version(1, 34, 3)), ("best-effort", Version(1, 36, 3))])
def test_34_numa_nodes_do_not_stall_a_kubelet_that_skips_them(node, policy, version):
    give_numa_nodes(node, 34)
    node.version = version
    node.config |= {"topologyManagerPolicy": policy, "topologyManagerPolicyOptions": dict(ALLOW_34)}
    assert fit(node, {GPU: 1}).would_run and "admission-stalls" not in node.doctor()


@pytest.mark.parametrize(
    ("numa", "policy", "stalls"), [(8, "restricted", False), (9, "restricted", True), (9, "single-numa-node", False)]
)
def test_doctor_counts_a_device_with_pinned_cpus_and_memory(node, numa, policy, stalls):
    give_numa_nodes(node, numa)
    node.config |= {"topologyManagerPolicy": policy, "cpuManagerPolicy": "static", "memoryManagerPolicy": "Static"}
    assert ("admission-stalls" in node.doctor()) == stalls


def test_doctor_names_the_numa_count_while_the_kubelet_is_stalled(node):
    give_numa_nodes(node, 34)
    node.config["topologyManagerPolicy"] = "best-effort"
    node.stop_kubelet(Unresponsive("the kubelet does not answer"), KubeletState.UNRESPONSIVE)
    found = node.doctor()
    assert "34 NUMA nodes" in found["admission-stalls"]["message"]
    assert found["kubelet-unresponsive"]["causedBy"] == "admission-stalls"


def test_combinations_stall_from_four_resources_on_8_nodes():
    machine, kubelet = stock({GPU: range(8), NIC: range(8)}, numa=8), rules("best-effort", memory="Static")
    assert stall(spec({GPU: 1, "cpu": 1}), machine, kubelet) is None
    assert "every combination" in stall(spec({GPU: 1, NIC: 1, "cpu": 1}), machine, kubelet)


def test_only_the_sets_that_fit_are_combined():
    machine, kubelet = stock({GPU: range(14), NIC: range(14)}, numa=14, cores=1), rules("best-effort")
    assert stall(spec({GPU: 1, NIC: 1}), machine, kubelet)
    assert stall(spec({GPU: 12, NIC: 12}), machine, kubelet) is None


def test_static_memory_stalls_under_no_policy_and_so_has_no_remedy():
    machine, pod = stock(numa=34, cores=1), spec({"cpu": 1})
    kubelet = rules(memory="Static", topology_options=ALLOW_34)
    assert "for memory" in stall(pod, machine, kubelet.under("none", None))
    assert remedies(pod, machine, kubelet, {}, decided(pod, machine, kubelet))[0] == []


def test_no_remedy_for_a_rejected_pod_stalls():
    machine = stock({GPU: [0, 0, 1, 1]}, numa=34, cores=1, held={"other": ["gpu0", "gpu2"]})
    pod, kubelet = spec({GPU: 2}), rules(topology_options=ALLOW_34)
    assert remedies(pod, machine, kubelet, {}, decided(pod, machine, kubelet))[0] == [ChangePolicy("none", "container")]


@pytest.mark.parametrize(
    ("operator", "own", "taints", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "1000", True),
        ("Gt", "950", "950", False),
        ("Lt", "900", "-5", True),
        ("Lt", "900", "950", False),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
    ],
)
def test_a_toleration_compares_the_taints_number_with_its_own(operator, own, taints, tolerated):
    pod = replace(spec({}), choice=NodeChoice(tolerations=(Toleration("sla", operator, own, ""),)))
    tainted = NODE_OBJECT._replace(taints=(Taint("sla", taints, "NoSchedule"),))
    assert (obstacles(pod, tainted) == ()) == tolerated


@pytest.mark.parametrize("option", ["distribute-cpus-across-cores", "distribute-cpus-across-numa", "full-pcpus-only"])
@pytest.mark.parametrize("minor", [37, 38])
def test_the_cpu_options_that_1_38_changes_are_named(node, option, minor):
    node.config |= {"cpuManagerPolicy": "static", "cpuManagerPolicyOptions": {option: "true"}}
    node.readings[ALLOCATABLE] = Reading(replace(node.capture()[ALLOCATABLE].value, cpus=(1, 2, 3)))
    notes = node_notes(predictor_for(node, kubelet_version=Version(1, minor)).inputs, [spec({"cpu": 2})])
    assert (option in [each.subject for each in notes]) == (minor == 38 and option.startswith("distribute"))
