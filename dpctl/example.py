"""A small, correct device plugin: python -m dpctl.example [PLUGIN_DIR].

It offers four slots, each of which gives a container /dev/null under another name. A slot is unhealthy while a file
such as slot0.broken lies in the plugin directory.
"""

import asyncio
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import dpctl

SLOTS = [f"slot{number}" for number in range(4)]


def respond(ids: Sequence[str]) -> dpctl.ContainerResponse:
    nodes = tuple(dpctl.DeviceNode(f"/dev/{slot}", "/dev/null") for slot in ids)
    return dpctl.ContainerResponse(envs=(("SLOTS", ",".join(ids)),), devices=nodes)


async def main(folder: Path) -> None:
    # Each ID with its NUMA nodes, or None where there are none to tell.
    plugin = dpctl.DevicePlugin(
        folder / "slots.sock", "example.com/slot", dict.fromkeys(SLOTS), respond, has_preference=True
    )
    serving = asyncio.create_task(plugin.run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    while not serving.done():
        for slot in SLOTS:
            plugin.set_healthy(slot, not (folder / f"{slot}.broken").exists())
        await asyncio.wait([serving], timeout=0.2)
    if not serving.cancelled():
        serving.result()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1] if len(sys.argv) > 1 else "/var/lib/kubelet/device-plugins")))
