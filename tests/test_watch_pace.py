"""How a watch spares the kubelet's rate limit. tests/e2e has twenty watches on a real kubelet."""

import fcntl
import os
from itertools import pairwise

import grpc
import pytest

from dpctl.actions.watch.pace import Pace, Turns
from tests.harness.running import until

GPU = "example.com/gpu"
GPUS = {"gpu0": [0], "gpu1": [1]}
IDLE = 5.0


def read(pace: Pace, now: float, chance: float = 0) -> Pace:
    return pace.after_read(now, kubelet_starting=False, chance=chance)


def storm(seconds: int) -> tuple[Pace, list[float]]:
    """A change every 10 ms, and the times of the reads."""
    pace, reads = Pace(), []
    for tick in range(100 * seconds):
        now = tick / 100
        pace = pace.after_change(now)
        if now >= pace.next_read(IDLE):
            pace = read(pace, now)
            reads.append(now)
    return pace, reads


def test_a_lone_change_is_read_at_once_and_once_more():
    quiet = read(Pace(), 0)
    assert quiet.next_read(IDLE) == IDLE
    changed = quiet.after_change(3)
    assert changed.next_read(IDLE) < 3
    looked = read(changed, 3)
    assert looked.next_read(IDLE) == pytest.approx(3.3)
    assert read(looked, 4).next_read(IDLE) == 4 + IDLE


def test_a_storm_is_read_ever_more_slowly_and_a_silence_ends_it():
    pace, reads = storm(30)
    gaps = [later - earlier for earlier, later in pairwise(reads)]
    assert all(0.11 < gap < 0.14 for gap in gaps[:7]) and all(1.99 < gap < 2.02 for gap in gaps[-10:])
    assert read(pace, 31).after_change(31.5).next_read(IDLE) < 31.5


def test_rejections_double_the_wait_whatever_changes_until_a_read_succeeds():
    pace, waits = Pace(), []
    for _ in range(6):
        pace = pace.after_rejection(0, chance=0).after_change(0)
        waits.append(pace.next_read(IDLE))
    assert waits == [1, 2, 4, 8, 16, 16]
    assert read(pace, 20).after_change(21).next_read(IDLE) < 21


def test_watches_that_read_together_drift_apart():
    assert [read(Pace(), 0, chance).next_read(4) for chance in (0, 0.5, 1)] == [4, 4.5, 5]


def test_one_watch_has_the_turn_but_cannot_keep_the_others_out_for_good(tmp_path, monkeypatch):
    first, second = Turns(), Turns()
    assert first.take(str(tmp_path)) and not second.take(str(tmp_path))
    first.close()
    assert second.take(str(tmp_path)) and not first.take(str(tmp_path))
    monkeypatch.setattr("dpctl.actions.watch.pace._PATIENCE", 0)
    assert first.take(str(tmp_path))
    second.close()


def test_health_shows_without_a_call_while_another_watch_has_the_turn(node):
    plugin = node.add_plugin(GPU, GPUS)
    node.add_pod("train", {"main": {GPU: ["gpu1"]}})
    with node.dpctl.watch() as watch:
        turn = os.open(node.kubelet_root / "pod-resources", os.O_RDONLY)
        fcntl.flock(turn, fcntl.LOCK_EX)
        calls = len(node.calls)
        node.fail_device(plugin, "gpu1")
        fault = watch.expect("health", id="gpu1", health="Unhealthy")
        plugin.set_health("gpu1", "Healthy")
        node.hear(plugin)
        recovery = watch.expect("health", id="gpu1", health="Healthy")
        assert len(node.calls) == calls
        os.close(turn)
    assert fault["numa"] == recovery["numa"] == [1] and len(watch.events) == 2


@pytest.mark.parametrize("method", ["v1.List", "v1.GetAllocatableResources"])
def test_being_limited_invents_no_event(node, method):
    plugin = node.add_plugin(GPU, GPUS)
    node.delete_pod(node.add_pod("done", {"main": {GPU: ["gpu0"]}}))
    with node.dpctl.watch() as watch:
        node.replies[method] = lambda call: call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        before = node.calls.count(method)
        (node.plugin_dir / "wake").touch()
        until(lambda: node.calls.count(method) > before + 7, "a read to run out of retries")
        node.fail_device(plugin, "gpu1")  # which also lifts the limit
        watch.expect("health", id="gpu1")
    assert watch.seen() == [("health", "gpu1", "Unhealthy")]
    assert "rate limit" in watch.stderr and len(watch.stderr.splitlines()) == 1
