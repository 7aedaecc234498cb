"""conform, on plugins that share no code with dpctl."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from dpctl.model.conformance import CHECKS
from tests.harness.dra import Driver
from tests.harness.faulty_plugin import COMMAND, GPU
from tests.harness.running import PROJECT, Dpctl, assert_no_crash, until

dpctl = Dpctl()
# Each fault, with the one check that must blame it.
FAULTS = {
    "bad-version": "fail registers",
    "bad-name": "fail registers",
    "registers-first": "fail registers",
    "absolute-endpoint": "fail registers",
    "never-registers": "fail registers",
    "watcher bad-name": "fail registers",
    "watcher bad-type": "fail registers",
    "options-differ": "fail options",
    "options-missing": "fail options",
    "refuses-localhost": "fail authority",
    "refuses-path": "warn authority",
    "no-list": "fail first-list",
    "list-ends": "fail first-list",
    "panics-on-list": "fail first-list",
    "allocate-crashes": "fail allocate",
    "serves-once": "fail reregisters",
    "panics-on-sigterm": "warn shutdown",
    "two second-refused": "fail registers",
    "huge-list": "fail first-list",
    "duplicate-id": "fail devices",
    "empty-id": "fail devices",
    "misspelled": "fail devices",
    "empty-topology": "warn topology",
    "negative-node": "warn topology",
    "allocate-fails": "fail allocate",
    "no-response": "fail allocate",
    "one-response": "fail allocate",
    "bad-permissions": "fail allocate",
    "accepts-unknown": "warn allocate-unknown",
    "crashes-on-empty": "fail allocate-unknown",
    "preferred-fails": "fail preferred",
    "preferred-foreign": "fail preferred",
    "preferred-ignores-musts": "fail preferred",
    "pre-start-fails": "fail pre-start",
    "pre-start-hangs": "fail pre-start",
    "exits-with-a-stream": "fail second-stream",
    "one-stream": "warn second-stream",
    "shared-updates": "fail health-update",
    "tells-the-first": "warn health-update",
    "registers-twice": "fail registers",
    "returns-twice": "fail reregisters",
    "never-updates": "fail health-update",
    "registers-once": "fail reregisters",
    "new-ids": "fail reregisters",
    "exits-with-the-kubelet": "warn reregisters",
    "leaves-socket": "warn shutdown",
    "ignores-sigterm": "warn shutdown",
}
# What a fault makes impossible.
SKIPS = {
    "never-registers": {"reregisters"},
    "no-list": {"devices", "topology", "allocate", "preferred", "pre-start", "second-stream", "health-update"},
    "list-ends": {"health-update"},
    "panics-on-list": set(CHECKS) - {"registers", "options", "first-list"},
    "allocate-crashes": {"allocate-unknown"},
    "two second-refused": {"health-update"},
}
MANY = "bad-version crashes-on-empty exits-with-a-stream duplicate-id preferred-foreign leaves-socket"


def report(faults: str) -> list[dict]:
    # Some faults make dpctl wait out its timeout, but the huge list takes seconds of work to get within it.
    timeout = "60s" if faults == "huge-list" else "5s"
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        folder = f"{root}/device-plugins"
        options = ["--plugin-dir", folder, "--timeout", timeout, "--wait", "10s", "--trigger", f"touch {folder}/broken"]
        result = dpctl.run("conform", "-o", "json", *options, "--", *COMMAND, folder, *faults.split())
    assert "real hardware" in result.stderr, result.stderr
    checks = json.loads(result.stdout)["checks"]
    assert result.returncode == any(check["status"] == "fail" for check in checks)
    return checks


def blamed(checks) -> list[str]:
    return [f"{check['status']} {check['code']}" for check in checks if check["status"] in ("fail", "warn")]


@pytest.mark.parametrize("model", ["", "watcher", "looks-first"])
def test_a_correct_plugin_passes_every_check(model):
    assert [(c["code"], c["resource"], c["status"]) for c in report(model)] == [(code, GPU, "pass") for code in CHECKS]


def test_each_resource_of_a_process_is_tested():
    checks = report("two misspelled")
    assert [(c["resource"], c["code"], c["status"]) for c in checks if c["status"] != "pass"] == [
        (GPU, "devices", "fail"),
        ("example.com/nic", "health-update", "skip"),
    ]
    assert len(checks) == 2 * len(CHECKS)


def test_one_failure_hides_no_other():
    checks = report(MANY)
    assert blamed(checks) == [
        "fail registers",
        "fail devices",
        "fail allocate-unknown",
        "fail preferred",
        "fail second-stream",
        "warn shutdown",
    ]
    assert "panic: index out of range" in checks[CHECKS.index("allocate-unknown")]["log"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_plugin_with_one_fault_gets_that_one_finding(fault):
    checks = report(fault)
    assert blamed(checks) == [FAULTS[fault]], checks
    assert {check["code"] for check in checks if check["status"] == "skip"} == SKIPS.get(fault, set())
    assert all(check["effect"] and check["fix"] for check in checks if check["status"] in ("fail", "warn"))


def test_every_check_has_a_fault_and_an_entry_in_the_manual():
    assert {finding.split()[1] for finding in FAULTS.values()} == set(CHECKS)
    manual = (PROJECT / "docs/codes.md").read_text()
    assert all(f"- `{code}` " in manual for code in CHECKS)


def test_the_demo_runs_the_example_and_shows_progress():
    with dpctl.terminal("--demo", "conform") as terminal:
        assert terminal.finish() == 0
        assert terminal.text.endswith("13 passed, 1 skipped.") and "waiting" not in terminal.text
    assert b"example.com/slot: allocate" in terminal.raw


def test_only_skip_and_junit(folder):
    options = ["--plugin-dir", folder, "--only", "devices,topology", "--only", "options", "--skip", "options"]
    argv = [
        *options,
        "--junit",
        folder / "report.xml",
        "--no-headers",
        "--",
        *COMMAND,
        folder,
        "misspelled",
        "negative-node",
    ]
    rows = dpctl("conform", *argv, exits=1).stdout.splitlines()
    assert [row.split()[:2] for row in rows] == [["skip", "options"], ["fail", "devices"], ["warn", "topology"]]
    suite = ElementTree.parse(folder / "report.xml").find("testsuite")
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == (GPU, "3", "1")
    assert [case[0].tag for case in suite] == ["skipped", "failure", "system-out"]
    assert "Did you mean reregisters?" in dpctl.fails("conform", "--only", "re-registers", "--", "true", exits=2)


def test_a_failure_that_blocks_a_chosen_check_is_shown_with_its_cause(folder):
    argv = ["--plugin-dir", folder, "--only", "allocate", "--", *COMMAND, folder, "panics-on-list"]
    output = dpctl("conform", *argv, exits=1).stdout
    assert "the plugin exited with status 2" in output and "panic: nil map" in output


def test_it_waits_for_a_plugin_that_someone_else_starts(folder):
    with subprocess.Popen(dpctl.argv("conform", "--plugin-dir", folder, "-o", "json"), stdout=subprocess.PIPE) as suite:
        until((folder / "kubelet.sock").exists, "the stand-in")
        with subprocess.Popen([*COMMAND, folder]) as plugin:
            checks = json.loads(suite.communicate()[0])["checks"]
            assert plugin.poll() is None
            plugin.kill()
    assert {check["code"]: check["status"] for check in checks if check["status"] != "pass"} == dict.fromkeys(
        ("health-update", "shutdown"), "skip"
    )
    assert not (folder / "kubelet.sock").exists()


def test_a_real_kubelets_directory_is_refused_and_left_alone(node):
    plugin = node.add_plugin(GPU, {"gpu0": [0]})
    (link := node.root / "link").symlink_to(node.plugin_dir)
    for folder in (node.plugin_dir, link):
        assert "a live kubelet serves" in dpctl.fails("conform", "--plugin-dir", folder, "--", "true")
    elsewhere = ["--plugin-dir", node.root / "other", "--kubelet-root", node.kubelet_root]
    assert "a live kubelet serves" in dpctl.fails("conform", *elsewhere, "--", "true")
    node.stop_kubelet()
    assert "checkpoint" in dpctl.fails("conform", "--plugin-dir", node.plugin_dir)
    assert plugin.socket.exists() and plugin.calls == []


def test_devices_that_this_nodes_pods_hold_are_not_allocated(node):
    node.add_plugin(GPU, {f"gpu{n}": [0] for n in range(4)})
    node.add_pod("train", {"main": {GPU: ["gpu0", "gpu1", "gpu2"]}})
    argv = ["--plugin-dir", "/test", "--only", "pre-start", "--no-headers", "--", *COMMAND, node.root / "test"]
    assert node.dpctl("conform", *argv).stdout.endswith("answered for gpu3\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_plugin_and_its_children_are_always_stopped(folder, number):
    script = (
        f"trap '' TERM; setsid sh -c 'echo $$ > {folder}/child; exec sleep 600' & echo $$ > {folder}/main; sleep 600"
    )
    with subprocess.Popen(
        dpctl.argv("conform", "--plugin-dir", folder, "--", "sh", "-c", script), stderr=subprocess.PIPE
    ) as suite:
        pids = [
            until(lambda name=name: (folder / name).exists() and (folder / name).read_text().strip(), name)
            for name in ("main", "child")
        ]
        suite.send_signal(number)
        assert_no_crash(suite.communicate()[1].decode())
        assert suite.returncode in (128 + number, -number)
    until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), "them to end")


def test_a_command_that_cannot_run_or_ends_at_once(folder):
    assert "cannot run ./nowhere" in dpctl("conform", "--plugin-dir", folder, "--", "./nowhere", exits=3).stderr
    output = dpctl(
        "conform", "--plugin-dir", folder, "--", "sh", "-c", "printf 'no \\033[31mdriver'; exit 4", exits=1
    ).stdout
    assert "exited with status 4 without registering" in output and "no \\x1b[31mdriver" in output
    assert "no plugin is given" in dpctl.fails("conform", exits=2)


def test_by_default_the_plugin_gets_a_private_directory_and_the_host_is_untouched(folder):
    if os.geteuid() and subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("user namespaces are not allowed here")
    before, place = sorted(os.listdir("/var/lib")), "/var/lib/kubelet/device-plugins"
    script = f'ls -A /var/lib > {folder}/seen; exec "$@"'
    argv = ["--trigger", f"touch {place}/broken", "-o", "name", "--", "sh", "-c", script, "sh", *COMMAND, place, "two"]
    assert Dpctl(installed=True)("conform", *argv, env={"TMPDIR": str(folder)}).stdout == ""
    assert set((folder / "seen").read_text().splitlines()) == {*before, "kubelet"}
    assert sorted(os.listdir("/var/lib")) == before and os.listdir(folder) == ["seen"]


def test_the_log_is_shown_once_however_many_warnings_there_are(folder):
    chatty = ["sh", "-c", '(while echo tick $((n += 1)); do sleep 0.05; done) & exec "$@"', "sh"]
    faults = ["empty-topology", "accepts-unknown"]
    argv = ["--plugin-dir", folder, "--only", "topology,allocate-unknown", "--", *chatty, *COMMAND, folder, *faults]
    checks, log = dpctl("conform", *argv).stdout.split("The plugin's log")
    assert checks.count("warn  ") == 2 and "tick" not in checks and 1 <= log.count("tick") <= 10


def test_a_live_kubelet_gets_a_warning_before_the_plugin_starts(node):
    argv = ["--plugin-dir", "/test", "--only", "registers", "--", "./nowhere"]
    warning, error = node.dpctl("conform", *argv, exits=3).stderr.splitlines()[-3:-1]
    assert "not isolated from the devices" in warning and "cannot run ./nowhere" in error
    node.stop_kubelet()
    assert "not isolated" not in node.dpctl("conform", *argv, exits=3).stderr


# A host of the test's own, in a private mount namespace. It prints what is left of its files afterwards.
HOST = """set -e
mount -t tmpfs -o nosuid,nodev none /run; mkdir /run/cni "/run/a mount" /run/driver
mount -t tmpfs none "/run/a mount"; mount --bind disk /run/driver
mount --bind etc /etc
for file in /run/cni/vf "/run/a mount/vf" /run/driver/vf; do echo live > "$file"; done
head -c 2000000 /dev/zero > /run/large
state() { find /run/ /etc/ -path /run/plugins -prune -o -type f -exec cksum {} + -o -print | sort; }
state > before; "$@" || true; state > after
"""
VANDAL = """cat /var/run/cni/vf "/run/a mount/vf" /run/driver/vf /etc/cdi/* > read; wc -c < /run/large >> read
echo more >> /run/large; rm -rf /var/run/cni "/run/a mount/vf" /run/driver/vf /run/large /run/.[a-z]*/* /etc/cdi/*
echo new > /run/new && echo new > "/run/a mount/new" && echo new > /etc/cdi/new && exec "$@"
"""
NO_RIGHT_TO_MOUNT = ["unshare", "--map-user=1000", "--map-group=1000"]


@pytest.mark.parametrize(
    ("user", "place", "has_cdi"),
    [([], None, True), ([], "/run/plugins", False), (NO_RIGHT_TO_MOUNT, None, False), (NO_RIGHT_TO_MOUNT, "own", True)],
)
def test_the_plugin_reads_run_and_cdi_but_its_changes_stay_in_its_namespace(folder, user, place, has_cdi):
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("user namespaces are not allowed here")
    for name in ("disk", "etc"):
        (folder / name).mkdir()
    if has_cdi:
        (folder / "etc/cdi").mkdir()
        (folder / "etc/cdi/spec.json").write_text("spec\n")
    options = ["--plugin-dir", folder / place] if place else []
    place = folder / place if place else "/var/lib/kubelet/device-plugins"
    # The trigger must see what the plugin wrote.
    options += ["--only", "health-update", "--trigger", f"test -f /run/new && touch {place}/broken", "--no-headers"]
    conform = dpctl.argv("conform", *options, "--", "sh", "-c", VANDAL, "sh", *COMMAND, place)
    argv = ["unshare", "-Urm", "sh", "-c", HOST, "sh", *user, *conform]
    result = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert result.stdout.startswith("pass"), result
    assert (folder / "read").read_text().split() == ["live"] * 3 + (["spec"] if has_cdi else []) + ["2000000"]
    assert (folder / "after").read_text() == (folder / "before").read_text()


def test_an_endpoint_in_the_private_run_is_reached():
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("user namespaces are not allowed here")
    plugin = [*COMMAND, "/var/lib/kubelet/device-plugins", "watcher", "endpoint-in-run"]
    conform = dpctl.argv("conform", "--only", "registers,devices", "--no-headers", "--", *plugin)
    argv = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs none /run && exec "$@"', "sh", *conform]
    rows = subprocess.run(argv, capture_output=True, text=True).stdout.splitlines()
    assert [row.split()[:2] for row in rows] == [["pass", "registers"], ["pass", "devices"]]


def test_a_dra_driver_is_turned_away_in_one_line(folder):
    for name in ("device-plugins", "plugins_registry"):
        (folder / name).mkdir()
    driver = Driver(folder, folder, None, "gpu.example.com", {}).serve()
    try:
        said = dpctl.run("conform", "--plugin-dir", folder / "device-plugins", "--wait", "2s")
    finally:
        driver.stop()
    assert said.returncode == 3 and "gpu.example.com is a DRA driver" in said.stderr
