"""What follows from doctor's catalogue: the sources that a check may read, its skips, and the links between causes."""

import graphlib

import pytest

import dpctl
from dpctl.capture import Reading
from dpctl.errors import Blocked
from dpctl.judge.case import Case
from dpctl.judge.catalogue import all_checks
from dpctl.judge.entry import ERROR, Fault, Skipped, code
from dpctl.judge.run import run_check
from dpctl.node.join import join
from dpctl.subjects.cdi.sources import CDI_SPECS
from tests.harness.captures import PLUGIN_DIR, BuiltNode, host_gpu
from tests.harness.machine import gpu_uuid

GPU = "example.com/gpu"
SOCKET = f"{PLUGIN_DIR}/example.com_gpu.sock"
FOUR = {"gpu0": [0], "gpu1": [0], "gpu2": [1], "gpu3": [1]}


@pytest.fixture
def node():
    built = BuiltNode()
    built.add_plugin(GPU, FOUR)
    return built


def run(entry, capture):
    return list(run_check(entry, Case(capture, join(capture), dpctl.Settings())))


def test_a_check_cannot_read_a_source_that_its_entry_does_not_name(node):
    @code("forgetful", ERROR, means="", remedy="", rank=0)
    def forgetful(case):
        if case.capture[CDI_SPECS].value:
            yield Fault("x", "x", [], "x")

    with pytest.raises(LookupError, match="a check reads cdi"):
        run(forgetful, node.capture())


@pytest.mark.parametrize(("reading", "why"), [(Reading(), "cdi was not read"), (Reading(error=Blocked("b")), "b")])
def test_a_check_is_skipped_without_what_it_needs_and_runs_without_what_it_only_uses(node, reading, why):
    fault = Fault("x", "x", [], "x")
    needing = code("a", ERROR, means="", remedy="", rank=0, needs=[CDI_SPECS])(lambda case: [fault])
    using = code("b", ERROR, means="", remedy="", rank=0, uses=[CDI_SPECS])(lambda case: [fault])
    assert run(needing, node.capture()) == run(using, node.capture()) == [fault]
    node.readings[CDI_SPECS] = reading
    assert run(needing, node.capture()) == [Skipped(why)]
    assert run(using, node.capture()) == [Skipped(why), fault]


def tree(node):
    return [(each.code, each.caused_by and each.caused_by[0]) for each in node.diagnose().findings]


@pytest.mark.parametrize(("kind", "cause"), [("cpu", "state-file-invalid"), ("device", None)])
def test_only_a_file_that_stops_the_kubelet_explains_why_it_is_down(kind, cause):
    node = BuiltNode()
    node.files[kind] = b"{"
    node.stop_kubelet()
    assert tree(node) == [("state-file-invalid", None), ("kubelet-down", cause)]


def test_causes_chain(node):
    node.files["cpu"] = b"{"
    node.stop_kubelet()
    node.kill_plugin(GPU, SOCKET)
    codes = ["state-file-invalid", "kubelet-down", "resource-lost", "socket-stale"]
    assert tree(node) == list(zip(codes, [None, *codes], strict=False))


def test_one_lost_resource_and_one_faulty_nameless_socket_belong_together(node):
    node.kill_plugin(GPU, SOCKET)
    del node.plugins[SOCKET]
    node.add_plugin("none/none", {}, socket="xyz.sock", registered=False)
    assert tree(node) == [("plugin-unregistered", None), ("resource-lost", "plugin-unregistered")]
    node.add_plugin("none/none", {}, socket="abc.sock", registered=False)
    assert ("resource-lost", None) in tree(node)


def test_idle_unhealthy_devices_do_not_explain_a_gpu_that_the_plugin_never_listed(node):
    node.host_devices = [host_gpu(n) for n in range(3)]
    node.add_plugin(GPU, {gpu_uuid(0): [0]})
    node.list_from(SOCKET, (gpu_uuid(0), "Healthy", (0,)), (gpu_uuid(1), "Unhealthy", (0,)))
    causes = {each.subject: each.caused_by for each in node.diagnose().findings}
    assert causes == {GPU: None, gpu_uuid(1): ("device-unhealthy", GPU), gpu_uuid(2): None}


def test_causes_are_codes_and_form_no_circle():
    causes = {name: entry.causes for name, entry in all_checks().items()}
    assert set(graphlib.TopologicalSorter(causes).static_order()) == set(all_checks())
