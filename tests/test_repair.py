import base64
import json
import os
import resource
import shutil
import subprocess
import sys

import pytest

import dpctl
from dpctl.checkpoint.cpus import encode_cpu_state
from tests.harness.real_node import PINNING
from tests.harness.running import RECORDINGS
from tests.harness.state_edits import edited, first, off_by_one, pretty, signed
from tests.harness.wire import field

TRAIN, PREP = "dd10398700308b2e210b3697865a7771", "f4fc94e093f5d93c39e00fafae8e5cb8"
DEVICES, CPUS, MEMORY = "device-plugins/kubelet_internal_checkpoint", "cpu_manager_state", "memory_manager_state"
GOOD = {name: (RECORDINGS / "1.34.3/busy" / os.path.basename(name)).read_bytes() for name in (DEVICES, CPUS, MEMORY)}


@pytest.fixture
def stopped(node):
    node.replay("1.34.3")
    node.write("var/lib/kubelet/config.yaml", json.dumps(PINNING))
    node.stop_kubelet()
    return node


def files_in(node):
    return {str(p.relative_to(node.kubelet_root)): p.read_bytes() for p in node.kubelet_root.rglob("*") if p.is_file()}


def damage(node, name, edit=off_by_one):
    return node.write(f"var/lib/kubelet/{name}", edit(GOOD[name]))


def test_by_default_it_shows_the_difference_and_writes_nothing(stopped):
    before = files_in(stopped)
    result = stopped.dpctl("checkpoint", "repair", "--drop-pod", TRAIN)
    assert "~ shared pool: cpus gained 1-2,9-10" in result.stdout and "nothing was written" in result.stderr
    assert files_in(stopped) == before


def test_a_dropped_pods_cpus_and_memory_return_to_the_pools(stopped):
    stopped.dpctl("checkpoint", "repair", "--drop-pod", TRAIN, "--write")
    after = files_in(stopped)
    for name in (CPUS, MEMORY):
        assert after[name] == (RECORDINGS / "1.34.3/fresh" / name).read_bytes()
    assert (
        json.loads(after[DEVICES])["Data"]["PodDeviceEntries"]
        == json.loads(GOOD[DEVICES])["Data"]["PodDeviceEntries"][2:]
    )


@pytest.mark.parametrize("name", GOOD)
def test_signing_gives_the_kubelets_own_bytes_and_keeps_mode_owner_and_a_backup(stopped, name):
    path = damage(stopped, name, lambda data: pretty(off_by_one(data)))
    damaged, owner = path.read_bytes(), (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    path.chmod(0o640)
    (file,) = stopped.dpctl.json("checkpoint", "repair", path, "--write")["files"]
    assert path.read_bytes() == GOOD[name]
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (*owner, 0o640)
    backup = stopped.root / file["backup"][1:]
    assert (backup.read_bytes(), backup.parent.parent, backup.stat().st_mode & 0o777) == (
        damaged,
        stopped.kubelet_root,
        0o600,
    )


def test_good_files_are_left_alone(stopped):
    before = files_in(stopped)
    assert stopped.dpctl("checkpoint", "repair", "--write").stdout.count("none needed") == 4
    assert files_in(stopped) == before


def test_a_saved_response_is_never_encoded_again(bare):
    odd = base64.b64encode(field(19, 7) + field(4, field(2, "v") + field(1, "k")) + field(1, field(1, "Z"))).decode()
    text = edited(lambda d: d["Data"]["PodDeviceEntries"][0].update(AllocResp=odd))(GOOD[DEVICES]).decode()
    bare.dpctl("checkpoint", "repair", "-", "--to", bare.root / "out", input=f"$ cat f\n{text}$ ")
    assert json.loads((bare.root / "out").read_bytes())["Data"] == json.loads(text)["Data"]


@pytest.mark.parametrize(("version", "key"), [("1.34", "-1"), ("1.20", "0")])
def test_the_list_generation_is_converted(bare, version, key):
    old = RECORDINGS / "1.18.8/busy/kubelet_internal_checkpoint"
    bare.dpctl("checkpoint", "repair", old, "--to", bare.root / "out", "--kubelet-version", version)
    before, after = (json.loads(path.read_bytes())["Data"]["PodDeviceEntries"] for path in (old, bare.root / "out"))
    assert after == [entry | {"DeviceIDs": {key: entry["DeviceIDs"]}} for entry in before]
    bare.dpctl("checkpoint", "verify", bare.root / "out", "--kubelet-version", version)


def test_both_copies_in_a_v4_file_are_kept_in_step(bare):
    bare.plugin_dir.rmdir()
    state = dpctl.read_state_files(GOOD[CPUS])[0].contents
    path = bare.write("v4", encode_cpu_state(4, state.policy, state.shared_list, state.entries))
    edit = bare.write("edit", edited(lambda d: d.pop("entries"))(path.read_bytes()))
    assert "say different things" in bare.dpctl.fails("checkpoint", "repair", edit)
    bare.dpctl("checkpoint", "repair", path, "--drop-pod", TRAIN, "--write")
    after = dpctl.read_state_files(path.read_bytes())[0].contents
    assert (after.version, after.shared_list, after.checksum.valid, after.inner_agrees) == (4, "0-15", True, True)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (DEVICES, lambda d: d["Data"]["PodDeviceEntries"][2].update(DeviceIDs={"0": ["gpu0"]}), "given to both"),
        (DEVICES, lambda d: d["Data"]["PodDeviceEntries"].append(d["Data"]["PodDeviceEntries"][0]), "two entries"),
        (DEVICES, lambda d: d["Data"]["PodDeviceEntries"][0].update(AllocResp="Cgk="), "not protobuf"),
        (DEVICES, lambda d: d["Data"].update(Entries=d["Data"].pop("PodDeviceEntries")), "the key Data.Entries"),
        (DEVICES, lambda d: d["Data"]["PodDeviceEntries"][0].pop("DeviceIDs"), "lacks its pod, container, resource or"),
        (
            MEMORY,
            lambda d: d["machineState"]["1"].update(nodes=d["machineState"]["1"].pop("cells")),
            'the key machineState["1"].nodes',
        ),
        (CPUS, lambda d: first(d["entries"]).update(main="0-1"), "both shared and given"),
        (CPUS, lambda d: d["entries"].update(other={"main": "1"}), "some of the same CPUs"),
        (CPUS, lambda d: d.pop("entries"), "neither shared nor given"),
        (CPUS, lambda d: d.update(defaultCpuSet="0-x"), "not a list of CPUs"),
        (MEMORY, lambda d: d.pop("entries"), "counts 2 blocks"),
        (MEMORY, lambda d: first(d["entries"])["main"][0].update(size=1), "do not match the entries"),
    ],
)
def test_an_inconsistent_edit_is_not_signed(stopped, name, change, words):
    damage(stopped, name, edited(change))
    before = files_in(stopped)
    assert words in stopped.dpctl.fails("checkpoint", "repair", "--write")
    assert files_in(stopped) == before


def test_dropping_one_of_two_claimants_settles_it(stopped):
    damage(stopped, DEVICES, signed(lambda d: d["Data"]["PodDeviceEntries"][2].update(DeviceIDs={"0": ["gpu0"]})))
    stopped.dpctl("checkpoint", "repair", "--drop-pod", PREP, "--write")
    assert PREP.encode() not in stopped.checkpoint_path.read_bytes()


def test_what_would_cost_a_pod_its_share_needs_its_uid(stopped):
    stopped.write("var/lib/kubelet/config.yaml", "cpuManagerPolicy: none\nmemoryManagerPolicy: None")
    assert f"--drop-pod {TRAIN}" in stopped.dpctl.fails("checkpoint", "repair", "--write")
    assert "no entry belongs to pod typo" in stopped.dpctl.fails("checkpoint", "repair", "--drop-pod", "typo")
    stopped.dpctl("checkpoint", "repair", "--drop-pod", TRAIN, "--write")
    assert files_in(stopped)[CPUS] == b'{"policyName":"none","defaultCpuSet":"","checksum":1353318690}'


def test_a_policy_that_an_unseen_flag_may_give_is_kept(stopped):
    config = stopped.write("var/lib/kubelet/config.yaml", "kind: KubeletConfiguration")
    advice = stopped.dpctl("checkpoint", "verify", exits=1).stdout
    assert "gives cpuManagerPolicy by a flag" in advice and "repair" not in advice
    assert "keeps its own settings" in stopped.dpctl("checkpoint", "repair", "--drop-pod", TRAIN, "--write").stderr
    assert [json.loads(files_in(stopped)[name])["policyName"] for name in (CPUS, MEMORY)] == ["static", "Static"]
    stopped.dpctl("checkpoint", "repair", "--write", "--kubelet-config", config)
    assert [json.loads(files_in(stopped)[name])["policyName"] for name in (CPUS, MEMORY)] == ["none", "None"]


def test_a_file_that_was_appended_to_is_not_cut_down_to_its_first_part(stopped):
    damage(stopped, CPUS, lambda data: (RECORDINGS / "1.34.3/fresh" / CPUS).read_bytes() + data)
    assert "holds 2 state files" in stopped.dpctl.fails("checkpoint", "repair", "--write")


def test_dropping_a_pod_refills_a_pool_that_pods_had_emptied(stopped):
    strict = {**PINNING, "cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}}
    stopped.write("var/lib/kubelet/config.yaml", json.dumps(strict))
    damage(stopped, CPUS, signed(lambda d: d.update(defaultCpuSet="", entries={"a": {"c": "1-7"}, "b": {"c": "8-15"}})))
    stopped.dpctl("checkpoint", "repair", "--drop-pod", "b", "--write")
    assert json.loads(files_in(stopped)[CPUS])["defaultCpuSet"] == "8-15"


@pytest.mark.parametrize("name", GOOD)
def test_nothing_is_written_under_a_running_kubelet(stopped, folder, name):
    path = damage(stopped, name)
    stopped.start_kubelet()
    (folder / "elsewhere").mkdir()
    (folder / "link").symlink_to(path)
    before = files_in(stopped)
    for args in ([], [path, "--force"], [folder / "link"], [path, "--host-root", folder / "elsewhere"]):
        assert "while its kubelet runs" in stopped.dpctl.fails("checkpoint", "repair", *args, "--write")
    assert "refused to overwrite" in stopped.dpctl.fails("checkpoint", "repair", path, "--to", path)
    assert files_in(stopped) == before
    stopped.dpctl("checkpoint", "repair", "--to", folder / "copies")
    assert (folder / "copies" / path.name).read_bytes() == GOOD[name]


def test_a_full_disk_leaves_every_old_file(stopped):
    for name in GOOD:
        damage(stopped, name)
    before = files_in(stopped)
    result = subprocess.run(
        stopped.dpctl.argv("checkpoint", "repair", "--write"),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert result.returncode == 3 and "no state file was changed" in result.stderr
    assert files_in(stopped) == before


# Kills the process at the Nth step that touches the disk, once the repair has begun to write.
KILLED_AT_STEP = """
import os, sys
left, started = int(sys.argv.pop(1)), False
def hook(event, args):
    global left, started
    started = started or event == "tempfile.mkstemp"
    if started and event in ("open", "os.rename", "os.chmod", "os.chown", "os.mkdir", "os.remove"):
        if (left := left - 1) < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
from dpctl.cli.entry import main
main()
"""


def test_a_kill_at_any_step_leaves_the_old_file_or_the_new_one(stopped):
    outcomes = set()
    for step in range(100):
        shutil.rmtree(stopped.kubelet_root / "dpctl-backups", ignore_errors=True)
        path = damage(stopped, DEVICES)
        old = path.read_bytes()
        argv = [
            sys.executable,
            "-c",
            KILLED_AT_STEP,
            str(step),
            *stopped.dpctl.argv("checkpoint", "repair", "--write")[1:],
        ]
        status = subprocess.run(argv, capture_output=True).returncode
        backups = [each.read_bytes() for each in stopped.kubelet_root.glob("dpctl-backups/kubelet*")]
        assert path.read_bytes() == old or (path.read_bytes() == GOOD[DEVICES] and backups == [old])
        if status == 0:
            break
        outcomes.add(path.read_bytes())
    assert status == 0 and outcomes == {old, GOOD[DEVICES]}
