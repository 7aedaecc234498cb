"""Runs a command in dpctl's pod, and ends it when standard input closes. kubectl exec alone would leave it running."""

# This file is sent as `python3 -c`, to the image of any release, so it imports nothing of dpctl.
import contextlib
import fcntl
import json
import os
import subprocess
import sys
import termios
import threading
import time
import tty

ENDED = "dpctl ended with "
OTHER_VERSION = "the version is "


def main() -> int:
    wish, command = json.loads(sys.argv[1]), sys.argv[2:]
    if wish.get("holds"):  # a debug pod ends once nothing holds this
        fcntl.flock(os.open(wish["holds"], os.O_RDONLY), fcntl.LOCK_SH)
    given = sys.stdin.buffer.read(wish.get("input", 0))
    if wish.get("version"):
        found = subprocess.run([command[0], "--version"], capture_output=True, text=True).stdout.strip()
        if found != f"dpctl {wish['version']}":
            os.write(2, f"{OTHER_VERSION}{found or 'an unknown program'}\n".encode())
            return 3
    screen = output = None
    if wish.get("terminal"):
        screen, output = os.openpty()
        tty.setraw(output)
        termios.tcsetwinsize(output, wish["terminal"])
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, env=os.environ | wish.get("env", {}))
    threading.Thread(target=end_with_the_connection, args=[child], daemon=True).start()
    if wish.get("pulse"):
        threading.Thread(target=show_signs_of_life, args=[wish["pulse"]], daemon=True).start()
    assert child.stdin
    with contextlib.suppress(BrokenPipeError), child.stdin:
        child.stdin.write(given)
    if screen and output:
        os.close(output)
        with contextlib.suppress(OSError):  # how a terminal tells of its end
            while data := os.read(screen, 65536):
                sys.stdout.buffer.write(data)
                sys.stdout.flush()
    if (status := child.wait()) < 0:
        status = 128 - status
    if wish.get("pulse"):
        os.write(2, f"\n{ENDED}{status}\n".encode())
    return status


def end_with_the_connection(child: subprocess.Popen[bytes]) -> None:
    while os.read(0, 4096):
        pass
    child.kill()
    child.wait()
    os._exit(1)


def show_signs_of_life(interval: float) -> None:
    while os.write(2, b"\n"):
        time.sleep(interval)


if __name__ == "__main__":
    os._exit(main())
