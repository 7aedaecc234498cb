"""Before 1.34 the kubelet lists a rejected pod with devices. No pod that does hold them may be taken for one."""

from dataclasses import replace

import pytest

from dpctl import PermissionDenied, Unresponsive, Version
from dpctl.capture import Reading
from dpctl.model.kubelet import LoggedPod
from dpctl.model.pods import Container, KubeletDevice, Pod
from dpctl.node.join import join
from dpctl.subjects.kubelet.sources import CHECKPOINT, POD_FOLDERS, POD_LOGS, POD_RESOURCES
from tests.harness.captures import STARTED, WRITTEN, BuiltNode

GPU, NIC = "example.com/gpu", "example.com/nic"
DENIED = Reading(error=PermissionDenied("it may not be read"))


@pytest.fixture
def node():
    node = BuiltNode()
    node.version = Version(1, 29, 4)
    node.add_plugin(GPU, {"gpu0": [0], "gpu1": [0], "gpu2": [1]})
    node.add_plugin(NIC, {"nic0": [0]})
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})
    return node


def list_unsaved(node, name="greedy", device="gpu1"):
    """Adds a pod to the kubelet's list, and to none of its files."""
    unsaved = Pod("default", name, (Container("main", (KubeletDevice(GPU, device, (0,)),)),))
    node.readings[POD_RESOURCES] = Reading((*node.capture()[POD_RESOURCES].value, unsaved))


def held(node):
    return {device.id for device in join(node.capture()).devices if device.holders}


def test_its_devices_are_free_and_a_note_names_it(node):
    list_unsaved(node)
    assert held(node) == {"gpu0"}
    (note,) = (each for each in join(node.capture()).caveats if each.code == "rejected-pod")
    assert note.text.startswith("default/greedy is taken to have been rejected")


def test_doctor_does_not_blame_it_for_an_unhealthy_device(node):
    list_unsaved(node)
    node.fail_device(GPU, "gpu1")
    assert "held-device-unhealthy" not in node.doctor()
    node.version = Version(1, 34, 3)
    assert "held-device-unhealthy" in node.doctor()


def test_the_files_of_an_earlier_pod_of_that_name_are_not_its_own(node):
    node.delete_pod(node.add_pod("greedy", {"main": {GPU: ["gpu1"]}}))
    list_unsaved(node)
    assert held(node) == {"gpu0"}


def test_an_admitted_pod_holds_before_it_has_any_folder(node):
    node.add_pod("starting", {"main": {GPU: ["gpu1"]}}, logs=False)
    node.readings[POD_FOLDERS] = Reading({"uid-train": WRITTEN})
    assert held(node) == {"gpu0", "gpu1"}


@pytest.mark.parametrize("source", [CHECKPOINT, POD_LOGS, POD_FOLDERS], ids=lambda source: source.name)
def test_it_holds_if_a_file_cannot_be_read(node, source):
    list_unsaved(node)
    node.readings[source] = DENIED
    assert held(node) == {"gpu0", "gpu1"}


def test_it_holds_if_the_checkpoint_is_damaged(node):
    list_unsaved(node)
    checkpoint = node.capture()[CHECKPOINT].raw.data
    node.files["device"] = checkpoint.replace(b"gpu2", b"gpu3")
    assert held(node) == {"gpu0", "gpu1"}


@pytest.mark.parametrize(("modified", "holds"), [(WRITTEN + 1, True), (STARTED, False)])
def test_a_nameless_folder_may_be_its_own_unless_it_is_older_than_the_checkpoint(node, modified, holds):
    list_unsaved(node)
    node.readings[POD_FOLDERS] = Reading({"uid-train": WRITTEN, "uid-other": modified})
    assert ("gpu1" in held(node)) == holds


def test_a_running_pod_that_the_checkpoint_lacks_holds(node):
    list_unsaved(node)
    logs = {**node.capture()[POD_LOGS].value, "uid-greedy": LoggedPod("default", "greedy", WRITTEN)}
    node.readings |= {POD_LOGS: Reading(logs), POD_FOLDERS: Reading(dict.fromkeys(logs, WRITTEN))}
    assert held(node) == {"gpu0", "gpu1"}


def test_an_empty_pods_folder_frees_nothing(node):
    node.readings[POD_FOLDERS] = Reading({})
    assert held(node) == {"gpu0"}


def test_it_holds_while_a_plugin_hangs(node):
    list_unsaved(node)
    socket = list(node.plugins)[-1]
    node.fail_socket(socket, Unresponsive("it does not answer"))
    node.plugins[socket] = replace(node.plugins[socket], registered=True)
    assert held(node) == {"gpu0", "gpu1"}


def test_two_such_pods_both_hold(node):
    list_unsaved(node)
    list_unsaved(node, "other", "gpu2")
    assert held(node) == {"gpu0", "gpu1", "gpu2"}


def test_it_holds_on_a_node_with_no_second_resource():
    node = BuiltNode()
    node.version = Version(1, 29, 4)
    node.add_plugin(GPU, {"gpu1": [0]})
    list_unsaved(node)
    assert held(node) == {"gpu1"}
