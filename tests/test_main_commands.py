"""What a newcomer reads in `list`, `watch`, `allocate --dry-run` and `checkpoint inspect`."""

import json
import re
import subprocess

import pytest

from dpctl.cli.main import build_app
from dpctl.model.findings import Finding, Severity
from dpctl.node.lazy_version import version_matters
from dpctl.render.diagnosis import one_line
from dpctl.render.steps import Step, steps_of
from tests.harness.captures import BuiltNode
from tests.harness.running import Dpctl, until

GPU = "example.com/gpu"
DEMO, XID = Dpctl(options=["--demo"]), Dpctl(options=["--scenario", "xid"])
GPU_4 = "GPU-06905269-ed6f-4b09-b165-c8ce36e2f24b"


def screen_of(dpctl, *words, exits=0):
    with dpctl.terminal(*words) as screen:
        assert screen.finish() == exits, screen.text
    return screen.text.splitlines()


def test_a_gpu_that_the_kubelet_calls_healthy_is_faulted_in_a_table():
    [row] = XID("list", "--unhealthy", "--no-headers").stdout.splitlines()
    assert row.split()[2] == "Faulted" and "Xid 48" in row
    assert [each["health"] for each in XID.json("list", "--unhealthy")["devices"]] == ["Healthy"]


def test_the_summary_in_a_terminal_adds_up_and_leads_with_accelerators():
    head, *rows, first_note, _ = screen_of(DEMO, "list", "--summary")
    assert head.split() == ["RESOURCE", "TOTAL", "HELD", "FREE", "BAD"]
    assert [row.split()[0].partition("/")[2] for row in rows] == ["gpu", "gpu.shared", "sriov_rdma", "kvm"]
    for total, *parts in (map(int, row.split()[1:]) for row in rows):
        assert total == sum(parts)
    assert "1 bad nvidia.com/gpu is held too" in first_note


@pytest.mark.parametrize("form", ["table", "wide"])
def test_a_columns_place_in_a_pipe_does_not_depend_on_what_is_listed(form):
    tables = [
        dpctl("list", *words, "-o", form).stdout.partition("\n\n")[0].splitlines()
        for dpctl, words in [(DEMO, []), (DEMO, ["sriov_rdma"]), (XID, ["gpu"]), (Dpctl(), ["--scenario", "dra"])]
    ]
    [titles] = {tuple(table[0].split()) for table in tables}
    assert titles[:5] == ("RESOURCE", "ID", "HEALTH", "NUMA", "HOLDER") and titles[-1] == "TROUBLE"
    troubles = {row.split(maxsplit=len(titles) - 1)[-1] for table in tables for row in table[1:]}
    assert all(each == "-" or " " in each for each in troubles) and "-" in troubles


@pytest.mark.parametrize("name", ["4", "0000:90:00.0", "/dev/nvidia6", "GPU-06905269…", GPU_4])
def test_inspect_takes_each_name_of_a_device(name):
    assert DEMO.json("describe", "device", name, exits=0)["kind"] == "DeviceDescription"
    shown = DEMO("checkpoint", "inspect", "--device", name).stdout
    assert "train-1" in shown and "train-0" not in shown


@pytest.mark.parametrize("words", [["gpu", "--id", "2"], ["--id", "GPU-8534f457…"]])
def test_allocate_takes_each_name_of_a_device(words):
    assert "NVIDIA_VISIBLE_DEVICES=GPU-8534f457-38d0" in DEMO("allocate", *words, "--dry-run").stdout


def test_a_name_that_matches_nothing_is_an_error():
    assert "gpu99" in DEMO.fails("checkpoint", "inspect", "--device", "gpu99")
    assert "gpu99" in DEMO.fails("allocate", "--id", "gpu99", "--dry-run")


def test_inspect_fits_a_screen_until_a_pod_is_chosen():
    short = screen_of(DEMO, "checkpoint", "inspect")
    assert len(short) <= 23 and not any("NVIDIA_VISIBLE_DEVICES" in line for line in short)
    assert any(
        "NVIDIA_VISIBLE_DEVICES" in line for line in screen_of(DEMO, "checkpoint", "inspect", "--pod", "train-0")
    )


def test_watch_only_gives_the_changes_alone(node, tmp_path):
    node.add_plugin(GPU, {"gpu0": [0], "gpu1": [0]})
    log, pods = tmp_path / "events", []

    def something_was_seen():
        # It does not say when it has begun, so there is a change at each look.
        if pods:
            node.delete_pod(pods[-1])
        pods.append(node.add_pod(f"p{len(pods)}", {"main": {GPU: ["gpu1"]}}))
        return log.read_text().endswith("\n")

    with (
        log.open("w") as out,
        subprocess.Popen(node.dpctl.argv("watch", "--watch-only", "-o", "json"), stdout=out) as it,
    ):
        try:
            until(something_was_seen, "an event")
        finally:
            it.terminate()
    assert {json.loads(line)["type"] for line in log.read_text().splitlines()} <= {"allocated", "released"}


def test_q_ends_a_watch_and_gives_the_terminal_back(node):
    node.add_plugin(GPU, {"gpu0": [0]})
    with node.dpctl.terminal("watch") as screen:
        screen.wait_for("gpu0")
        assert not screen.echoes
        screen.type("q")
        assert screen.finish() == 0 and screen.echoes


def advice(fix, **more):
    return steps_of(Finding("code", Severity.ERROR, "subject", "message", fix, **more))


def test_advice_is_steps_with_commands_to_paste():
    assert advice("Cordon the node first. Then delete the pod. Look at `a. B` too.", node="gpu7", pods=("ml/a",)) == [
        Step("Cordon the node first.", ["kubectl cordon gpu7"]),
        Step("Then delete the pod.", ["kubectl delete pod -n ml a"]),
        Step("Look at `a. B` too.", []),
    ]
    assert advice("Start it with `systemctl start kubelet`.") == [Step("Start it:", ["systemctl start kubelet"])]
    assert advice("If it is meant, add --ignore a=b.c.") == [Step("If it is meant, add:", ["--ignore a=b.c"])]


def test_no_command_is_made_of_a_name_that_a_shell_would_read_or_of_a_guess():
    assert advice("Cordon the node. Delete the pod.", node="a;reboot", pods=("ml/$(x)",)) == [
        Step("Cordon the node.", []),
        Step("Delete the pod.", []),
    ]
    assert advice("Delete the pod.", pods=("ml/a", "ml/b")) == [Step("Delete the pod.", [])]


def test_brief_keeps_the_device_and_the_cause():
    line = XID("doctor", "--brief", exits=1).stdout.strip()
    assert len(line) <= 80 and "GPU 5" in line and "Xid 48: uncorrectable memory error" in line
    assert one_line("it is short, so the words stay") == "it is short, so the words stay"


def test_describe_pod_and_topology_agree_on_what_is_misaligned():
    misaligned = {each["pod"] for each in DEMO.json("topology")["misaligned"]}
    for pod in ("train-0", "train-1"):
        [container] = json.loads(DEMO.run("describe", "pod", pod, "-o", "json").stdout)["containers"]
        assert container["aligned"] == (pod not in misaligned)
    assert misaligned == {"train-1"}


def commands_below(group, words=()):
    yield words
    for name, command in getattr(group, "commands", {}).items():
        yield from commands_below(command, (*words, name))


def test_each_help_fits_40_lines_and_options_explains_what_it_only_names():
    explained = Dpctl()("options").stdout
    for words in commands_below(build_app()):
        text = Dpctl()(*words, "--help", env={"COLUMNS": "80"}).stdout
        assert len(text.splitlines()) <= 40, words
        named = re.findall(r"--[a-z-]+", text.partition("Shared, see")[2].partition("\n\n")[0])
        assert [each for each in named if f"{each} " not in explained] == []


def test_the_kubelets_version_is_asked_only_where_releases_differ():
    node = BuiltNode()
    node.add_plugin(GPU, {"gpu0": [0], "gpu1": [0]})
    node.add_pod("started", {"main": {GPU: ["gpu0"]}})
    assert not version_matters(node.capture())
    node.add_pod("rejected", {"main": {GPU: ["gpu1"]}}, logs=False)
    assert version_matters(node.capture())


@pytest.mark.parametrize("scenario", ["dead-driver", "frozen-plugin"])
def test_a_silent_plugin_or_driver_is_no_all_clear(scenario):
    said = Dpctl()("list", "--unhealthy", "--exit-code", "--scenario", scenario, "--timeout", "1s", exits=3).stderr
    assert "nothing tells the health of" in said


def test_with_force_a_gpus_number_is_still_that_gpu():
    assert "NVIDIA_VISIBLE_DEVICES=GPU-b8a1abcd" in XID("allocate", "gpu", "--id", "5", "--dry-run", "--force").stdout


def test_a_watch_on_a_small_screen_shows_every_gpu_and_the_same_verdict_as_list():
    with XID.terminal("watch", "--for", "1s", rows=24) as screen:
        screen.finish()
    assert screen.text.count("GPU-") >= 8 and "Faulted" in screen.text and "No room for" in screen.text
    assert [each.count("Faulted") for each in XID("watch", "gpu", "--for", "1s").stdout.splitlines()].count(1) == 1
