"""The key that ends a watch."""

import asyncio
import contextlib
import os
import termios
import tty
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def quitting_on_q(leave: Callable[[], object]) -> Iterator[bool]:
    """Gives whether there is a keyboard. A job in the background has none, and would be stopped for taking it."""
    try:
        saved = termios.tcgetattr(0) if os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp() else None
    except (OSError, termios.error):
        saved = None
    if saved is None:
        yield False
        return
    loop = asyncio.get_running_loop()

    def on_key() -> None:
        keys = b""
        with contextlib.suppress(OSError):
            keys = os.read(0, 64)
        if not keys or b"q" in keys.lower():  # with nothing to read, the terminal has gone
            loop.remove_reader(0)
            leave()

    tty.setcbreak(0, termios.TCSANOW)
    loop.add_reader(0, on_key)
    try:
        yield True
    finally:
        loop.remove_reader(0)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, saved)
