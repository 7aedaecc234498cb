"""`describe job` on values and on the demo. tests/e2e has real controllers and nodes."""

import pytest

from dpctl.jobs import traits
from dpctl.jobs.account import Account, Hit
from dpctl.jobs.description import JobState, describe
from dpctl.jobs.job import Job
from dpctl.jobs.waiting import waiting_pods
from dpctl.model.api import ApiKind, ApiObjects, WholeCluster
from dpctl.model.coverage import Coverage
from dpctl.model.faults import Gravity, LoggedFault
from dpctl.model.podspec import PodSpec
from dpctl.model.wording import clock_time
from dpctl.text.api_objects import trimmed
from dpctl.workload.job_kinds import JOB_KINDS, job_kind
from tests.harness.claims import api_pod
from tests.harness.fake_cluster import FakeCluster
from tests.harness.running import Dpctl

NOW = 1_700_000_000
RUNNING = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {}}}]}


def ended(code, ago, reason="Error", **status):
    end = {"exitCode": code, "reason": reason, "finishedAt": clock_time(NOW - ago)}
    return {"phase": "Failed", "containerStatuses": [{"name": "main", "state": {"terminated": end}}], **status}


def account(*hits, begins=1, **own):
    return Account([], Coverage(), hits, begins, own)


def hit(ago, gravity=Gravity.HARDWARE, reason="Xid 79: it has fallen off the bus"):
    return Hit(LoggedFault(NOW - ago, NOW - ago, "0000:18:00.0", "nvidia", gravity, reason), "GPU 0", True)


def described(*statuses, accounts=None, kind="Job", wanted=None, status=None):
    pods = (api_pod(f"j-{n}", {"nvidia.com/gpu": "8"}, node=f"n{n}", status=each) for n, each in enumerate(statuses))
    api = ApiObjects({ApiKind.PODS: tuple(trimmed(ApiKind.PODS, each) for each in pods)})
    item = {"metadata": {"name": "j", "namespace": "default"}, "status": status or {}}
    job = Job(job_kind(kind, ""), item, [PodSpec("j", (), replicas=wanted or len(statuses))], api, (), NOW)
    by_pod = {f"j-{n}": each for n, each in enumerate(accounts or [account() for _ in statuses]) if each}
    return describe(job, by_pod, {}, None, None, WholeCluster(), is_waiting=bool(waiting_pods(job)))


def test_the_first_failure_is_told_apart_from_those_that_timed_out_or_were_cleaned_up():
    found = described(
        ended(143, 900), ended(134, 900), ended(1, 300), accounts=[account(), account(hit(901)), account()]
    )
    assert found.findings[0].message.startswith(
        "j-1 on n1 exited 134 at 21:58:20, one second after Xid 79 on its GPU 0"
    )
    assert "2 other pods failed after it" in found.findings[0].evidence[-1] and found.state is JobState.FAILED


def test_in_a_hang_the_pod_that_was_hit_is_named_though_it_never_exited():
    own_mistake = hit(61, Gravity.APPLICATION, "Xid 43: stopped")
    found = described(ended(1, 60), RUNNING, accounts=[account(own_mistake), account(hit(660))])
    assert "10 minutes after Xid 79 on GPU 0 of j-1 on n1, which has not exited" in found.findings[0].message
    assert "`kubectl cordon n1`" in found.findings[0].fix


def test_the_devices_are_cleared_only_by_every_nodes_log_of_that_time():
    late = hit(10)
    assert (
        "look at the program" in described(ended(1, 60), RUNNING, accounts=[account(late), account()]).findings[0].fix
    )
    for other in (None, account(begins=NOW - 30)):
        found = described(ended(1, 60), RUNNING, accounts=[account(), other])
        assert "not ruled out" in found.findings[0].fix
    assert "log of n1 does not reach back" in found.findings[1].message


def test_a_failure_that_was_made_up_for_is_only_a_remark():
    found = described(ended(1, 9000), RUNNING, RUNNING, wanted=2)
    assert (
        found.state is JobState.RUNNING and not found.is_grave and found.findings[0].message.startswith("earlier, j-0")
    )


def test_a_job_whose_pods_are_gone_says_so():
    failed = {"conditions": [{"type": "Failed", "status": "True", "reason": "DeadlineExceeded"}]}
    found = described(wanted=4, status=failed)
    assert [each.code for each in found.findings] == ["job-failed", "evidence-gone"] and found.death is None


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (ended(137, 60, "OOMKilled"), "as it ran out of memory"),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."},
            "was ended (Evicted: The node",
        ),
        (
            ended(
                143, 60, conditions=[{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
            ),
            "(PreemptionByScheduler)",
        ),
    ],
)
def test_how_a_pod_ended(status, words):
    assert words in described(status, RUNNING).findings[0].message


@pytest.mark.parametrize(
    ("name", "odd", "usual", "words"),
    [
        (traits.LANES, 8, 16, "a PCIe link of 8 lanes, and 2 others have 16"),
        (traits.GPUDIRECT, 0, 1, "no GPUDirect, and 2 others have working GPUDirect"),
        (traits.NEARNESS, 0, 2, "nearest NIC is on another NUMA node, and 2 others have one under its PCIe switch"),
        (traits.RDMA, 0, 4, "no RDMA device, and 2 others have 4"),
        (traits.DRIVER_VERSION, "550.1", "570.2", "the driver 550.1, and 2 others have 570.2"),
    ],
)
def test_the_odd_one_out(name, odd, usual, words):
    accounts = [account(**{name: value}) for value in (usual, odd, usual)]
    found = described(RUNNING, RUNNING, RUNNING, accounts=accounts)
    [finding] = found.findings
    assert finding.message.startswith("j-1 on n1 has ") and words in finding.message and found.is_grave
    assert not described(RUNNING, RUNNING, RUNNING, accounts=accounts, kind="Deployment").is_grave
    alike = described(RUNNING, RUNNING, accounts=accounts[::2])
    assert alike.findings == [] and name in alike.compared


def test_the_demo_has_a_job_in_each_state():
    dead, slow, pending = (
        Dpctl().json("describe", "job", name, "--demo", exits=1) for name in ("llama", "bert", "job/finetune")
    )
    assert {key: dead["firstFailure"][key] for key in ("pod", "node", "exitCode")} == {
        "pod": "llama-3",
        "node": "gpu4",
        "exitCode": 134,
    }
    assert (slow["findings"][0]["code"], slow["firstFailure"], slow["job"]["running"]) == ("pod-differs", None, 4)
    assert "needs 3 nodes with 4 GPUs; none can take a pod" in pending["conclusion"]
    assert "has no job absent" in Dpctl().fails("describe", "job", "absent", "--demo")
    assert "finds its nodes" in Dpctl().fails("describe", "job", "llama", "--node", "gpu1", exits=2)


def test_a_bare_name_is_looked_for_among_every_kind(folder):
    cluster = FakeCluster(folder / "cluster")
    cluster.before_each_call("""echo '{"items": []}'; exit""")
    assert "has no job absent" in cluster.dpctl.fails("describe", "job", "absent")
    assert [
        each.resource for each in JOB_KINDS if not any(f" {each.resource} " in call for call in cluster.calls)
    ] == []
