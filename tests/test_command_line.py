"""What all commands share: options, terminals, pipes, signals and the demo."""

import json
import re
import signal
import subprocess
import sys

import pytest
import yaml

import dpctl
from tests.harness.running import Dpctl, assert_no_crash, until
from tests.harness.wire import field

demo = Dpctl(options=["--demo"])
COMMANDS = [
    "list",
    "plugins",
    "topology",
    "checkpoint inspect",
    "checkpoint repair --drop-pod train-1",
    "allocate nvidia.com/gpu --count 2 --dry-run",
]
HOSTILE = "gpu[/0][red]:smile:\x1b[2J\n\u202e"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_demo_in_every_format(command, folder):
    printed = {
        form: demo(*command.split(), "-o", form, env={"TMPDIR": str(folder)}).stdout
        for form in ("table", "wide", "json", "yaml", "name")
    }
    assert all(printed.values()) and not any("\x1b" in text or "…" in text for text in printed.values())
    document = json.loads(printed["json"])
    assert (document["apiVersion"], document["node"]) == ("dpctl/v1", "demo")
    assert document.keys() == yaml.safe_load(printed["yaml"]).keys()
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    "command", [*COMMANDS, "list -o wide", "plugins -o wide", "topology -o wide", "checkpoint verify"]
)
@pytest.mark.parametrize("columns", [80, 50])
def test_a_terminal_gets_colour_and_no_line_is_too_long(command, columns):
    with demo.terminal(*command.split(), columns=columns) as terminal:
        assert terminal.finish() == 0
    lines = re.sub(r"\x1b\[[0-9;]*m", "", terminal.raw.decode()).splitlines()
    assert b"\x1b[" in terminal.raw and max(map(len, lines)) <= columns


@pytest.mark.parametrize("env", [{"NO_COLOR": "1"}, {"TERM": "dumb"}, {"NO_COLOR": "1", "PYTHONIOENCODING": "ascii"}])
def test_plain_terminals(env):
    with demo.terminal("topology", env=env) as terminal:
        assert terminal.finish() == 0
    assert b"\x1b" not in terminal.raw and b"\\u" not in terminal.raw


def test_things_happen_in_the_demos_watch():
    with demo.watch() as watch:
        for kind in ("allocated", "health", "plugin-down", "plugin-up", "released"):
            watch.expect(kind)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", watch.events[0]["time"])


def test_the_live_table_ends_quietly_on_ctrl_c(folder):
    with demo.terminal("watch", rows=24, env={"TMPDIR": str(folder)}) as terminal:
        terminal.wait_for("ml/tune-7/main")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 130
    assert terminal.text.startswith("Node demo  kubelet up")
    assert_no_crash(terminal.text)
    assert not terminal.screen.cursor.hidden and list(folder.iterdir()) == []


@pytest.mark.parametrize("form", ["table", "json", "name"])
def test_a_closed_pipe_ends_quietly(form):
    with subprocess.Popen(demo.argv("list", "-o", form), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_a_closed_stdout_is_no_crash():
    result = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *demo.argv("plugins")], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_ctrl_c_ends_a_waiting_command_quietly(node):
    node.silent_socket(node.plugin_dir / "mute.sock")
    with node.dpctl.terminal("list", "--timeout", "1m") as terminal:
        until(lambda: node.calls, "the first call")
        terminal.process.send_signal(signal.SIGINT)
        assert (terminal.finish(), terminal.text) == (130, "")


def test_one_long_name_does_not_push_the_other_rows_aside(node):
    long = "openshift.io/mlx5_cx6dx_sriov_rdma_netdevice_of_the_first_rail"
    node.add_plugin(long, {"nic0": [0]}, socket="nic.sock")
    node.add_plugin("example.com/gpu", {"gpu0": [0]})
    with node.dpctl.terminal("list", "--summary") as terminal:
        terminal.finish()
    assert terminal.text.splitlines()[:4] == [
        "RESOURCE         TOTAL  HELD  FREE  BAD",
        "example.com/gpu  1      0     1     0",
        long,
        "                 1      0     1     0",
    ]


def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        result = subprocess.run(demo.argv("list"), stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 3 and "No space left" in result.stderr
    assert_no_crash(result.stderr)


def test_outside_text_stays_text(node):
    resource, shown = f"example.com/{HOSTILE}", r"gpu[/0][red]:smile:\x1b[2J\n\u202e"
    response = field(1, field(1, "A") + field(2, HOSTILE)) + field(3, field(2, HOSTILE))
    node.add_plugin(resource, {HOSTILE: [0], "held": [0]}, socket="\x1b[2J.sock", respond=lambda _: response)
    node.add_pod(HOSTILE, {HOSTILE: {resource: ["held"]}}, uid="u", logs=False)
    for command in ["list --direct", "plugins", "topology", "checkpoint inspect", "watch --for 1ms", "allocate"]:
        words = ["allocate", resource, "--dry-run"] if command == "allocate" else command.split()
        piped = node.dpctl(*words)
        assert shown in piped.stdout and "\x1b" not in piped.stdout + piped.stderr
        with node.dpctl.terminal(*words, columns=200) as terminal:
            assert terminal.finish() == 0 and shown in terminal.text and b"\x1b[2J" not in terminal.raw
    assert node.dpctl.json("list")["devices"][0]["id"] == HOSTILE


def test_options_work_on_either_side_and_beat_the_environment(node):
    node.add_plugin("example.com/gpu", {"gpu0": None})
    plain, root = Dpctl(), str(node.root)
    expected = plain("--host-root", root, "-o", "json", "checkpoint", "inspect").stdout
    assert plain("checkpoint", "-o", "json", "inspect", "--host-root", root).stdout == expected
    assert plain("checkpoint", "inspect", "-ojson", env={"DPCTL_HOST_ROOT": root}).stdout == expected
    assert (
        plain("--host-root", root, "checkpoint", "inspect", "-ojson", env={"DPCTL_HOST_ROOT": "/no"}).stdout == expected
    )


@pytest.mark.parametrize(
    "words",
    [
        "",
        "lst",
        "list -o xml",
        "list --timeout 0",
        "watch --for soon",
        "list --kubelet-version new",
        "list --plugin-dir /x",
        "list --free --unhealthy",
    ],
)
def test_wrong_usage(words):
    result = demo(*words.split(), exits=2)
    assert result.stdout == "" and result.stderr


def test_every_command_starts_with_nothing_imported_before_it():
    """Forked commands find every module loaded, which would hide a circular import."""

    def commands(*group: str) -> list[str]:
        return Dpctl()("__complete", *group, "").stdout.split()[:-1]

    everything = [*([name] for name in commands()), *(["checkpoint", name] for name in commands("checkpoint"))]
    assert ["list"] in everything and ["checkpoint", "diff"] in everything
    for words in everything:
        assert "Usage:" in Dpctl(installed=True)(*words, "--help").stdout


def test_every_exported_name_exists():
    assert [name for name in dpctl.__all__ if getattr(dpctl, name).__name__ != name] == []


def test_help_has_the_commands_first_and_only_the_options_that_apply():
    overview = Dpctl()("--help").stdout
    assert overview.index("Find what is wrong:") < overview.index("  doctor ") < overview.index("Options")
    assert "--node " in Dpctl()("doctor", "--help").stdout
    for command, foreign in (("manifest", "--direct"), ("diff", "--host-root"), ("checkpoint repair", "--node ")):
        assert foreign not in Dpctl()(*command.split(), "--help").stdout


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("fit pod.yaml", "give -f pod.yaml"),
        ("doctor gpu2", "give --node gpu2"),
        ("list --api", "the demo has no API server"),
        ("doctor --explain everything", "docs/codes.md"),
    ],
)
def test_a_likely_slip_gets_its_own_advice(command, advice):
    assert advice in demo.fails(*command.split(), exits=2)


def test_since_needs_a_unit():
    assert "has no unit" in demo("events", "--since", "12", exits=2).stderr


def test_a_snapshot_is_not_taken_for_a_pod():
    assert "--from" in demo.fails("fit", "-f", "-", input=demo("snapshot", "-").stdout)


def test_a_clean_bill_says_what_was_ignored():
    result = demo("doctor", "--ignore", "held-device-unhealthy")
    assert "no error or warning" in result.stdout and "--ignore leaves out held-device-unhealthy" in result.stderr


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", "grpclib|dpctl.subjects"),
        (
            "--demo list",
            r"dpctl\.(admission|snapshot|fit|judge.codes|subjects.(cdi.read|containers.(checks|read.running)))",
        ),
        ("--demo checkpoint inspect", r"dpctl\.(judge|snapshot|subjects\.\w+\.checks)"),
    ],
)
def test_a_command_imports_only_what_it_needs(command, unwanted):
    argv = [sys.executable, "-X", "importtime", "-m", "dpctl", *command.split()]
    imported = re.findall(r"\| +(\S+)$", subprocess.run(argv, capture_output=True, text=True).stderr, re.MULTILINE)
    assert "dpctl.cli.main" in imported
    assert [name for name in imported if re.match(unwanted, name)] == []
