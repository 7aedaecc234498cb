"""A direct watch shows every list that a plugin sent, however far behind it is when the plugin ends."""

import asyncio
import contextlib
import gc
import json
import subprocess

import pytest

import dpctl
from dpctl.capture import Reading
from dpctl.judge.catalogue import all_sources
from dpctl.subjects.kubelet.read.installation import find_node
from tests.harness import flapping
from tests.harness.raw_peer import HEADERS, framed, http2, serving
from tests.harness.wire import field

# More events than a pipe and the watch's own queue hold.
CHANGES = 500


@pytest.mark.parametrize("ending", flapping.ENDINGS)
def test_nothing_is_lost_behind_a_reader_that_stalls_until_the_plugin_has_ended(bare, ending):
    argv = bare.dpctl.argv("watch", "--socket", flapping.SOCKET, "-o", "json", "--for", "60s")
    with (
        flapping.start(bare.plugin_dir, 1, CHANGES, ending) as plugin,
        subprocess.Popen(argv, stdout=subprocess.PIPE) as watch,
    ):
        try:
            seen, wanted = [], flapping.expected(1, CHANGES)
            for event in map(json.loads, watch.stdout):
                if event["type"] == "synced":
                    plugin.communicate(b"\n", timeout=30)
                elif "id" in event:
                    seen.append((event["id"], event["health"]))
                    if seen[-1] == wanted[-1]:
                        break
        finally:
            plugin.kill()
            watch.kill()
    assert seen == wanted


def test_every_change_comes_in_order_through_restarts(bare):
    wanted = [event for seed in range(5) for event in flapping.expected(seed, 100)]
    plugins = [flapping.start(bare.plugin_dir, 0, 100, "killed")]
    try:
        with bare.dpctl.watch("--direct") as watch:
            for seed, ending in enumerate(flapping.ENDINGS, 1):
                plugins[-1].communicate(b"\n", timeout=30)
                plugins.append(flapping.start(bare.plugin_dir, seed, 100, ending))
            plugins[-1].communicate(b"\n", timeout=30)
            for _ in plugins:
                watch.expect("health", id=flapping.IDS[-1], health="Unknown")
    finally:
        for plugin in plugins:
            plugin.kill()
    shown = [event for event in watch.opening + watch.events if event["type"] in ("added", "health")]
    assert [(event["id"], event["health"]) for event in shown] == wanted
    assert watch.process.returncode == 0


async def test_a_list_that_arrives_with_a_servers_goodbye_is_kept(folder):
    def list_and_stop(call):
        call.connection.send_headers(call.id, HEADERS)
        call.connection.send_data(call.id, framed(field(1, field(1, "gpu0"))))
        goaway, ping = bytes([0, 0, 8, 7]) + bytes(13), bytes([0, 0, 8, 6]) + bytes(13)
        call.writer.write(call.connection.data_to_send() + goaway + ping)

    async with serving(folder / "p.sock", http2(list_and_stop)), dpctl.PluginClient(folder / "p.sock") as client:
        assert [device.id for device in await client.list_devices()] == ["gpu0"]


@pytest.mark.parametrize("is_down", [False, True])
def test_a_read_that_failed_in_part_does_not_keep_the_one_before_it(node, is_down):
    node.add_plugin("example.com/gpu", {"gpu0": [0]})
    node.stale_socket(node.plugin_dir / "stale.sock")
    node.write("var/lib/kubelet/cpu_manager_state", "{")
    if is_down:
        node.stop_kubelet()

    async def kept_after(*counts: int) -> list[int]:
        live, seen, kept = await find_node(dpctl.Settings(host_root=str(node.root))), None, []
        async with contextlib.aclosing(live):
            for count in counts:
                for _ in range(count):
                    seen = await live.read(all_sources(), seen)
                gc.collect()
                kept.append(sum(type(each) is Reading for each in gc.get_objects()))
        return kept

    early, late = asyncio.run(kept_after(3, 10))
    assert late - early < 10
