"""Runs a command's coroutine."""

import asyncio
import gc
import os
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import typer

_T = TypeVar("_T")


def run_once(work: Coroutine[Any, Any, _T]) -> _T:
    """For a command that reads, prints and exits."""
    results = []

    async def keep() -> None:
        # Before Python 3.13, asyncio.run spends longer on a large return value than it took to read.
        results.append(await work)

    asyncio.run(keep())
    return results[0]


def run_long() -> None:
    """Before work that makes garbage without end."""
    gc.freeze()
    gc.enable()


def until_signalled(work: Coroutine[Any, Any, _T]) -> _T:
    """For work that has processes to end: a signal cancels it, and a second one ends dpctl at once."""
    run_long()
    received: list[int] = []
    results: list[_T] = []
    signals = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}

    async def guard() -> None:
        running = asyncio.create_task(work)

        def interrupt(number: int) -> None:
            if received:
                os._exit(128 + number)
            received.append(number)
            running.cancel()

        for number in signals:
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        await asyncio.wait([running])
        if not received:
            results.append(running.result())

    try:
        asyncio.run(guard())
    finally:
        for number, handler in signals.items():
            signal.signal(number, handler)
    if received:
        raise typer.Exit(128 + received[0])
    return results[0]


def end_kubectl_at_signals() -> None:
    """It has a session of its own, so that no signal to dpctl or from the terminal reaches it."""
    from dpctl.subjects.api.read.kubectl import PROCESSES

    def end(number: int, _: object) -> None:
        PROCESSES.kill_all_and(lambda: os._exit(128 + number))

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, end)
