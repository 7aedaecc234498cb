"""When a watch next asks the kubelet, which has one limit for all its clients: 100 calls a second, 10 at once."""

import asyncio
import fcntl
import os
import time
from dataclasses import replace

from dpctl.model.frozen import frozen

_SHORTEST_GAP = 0.12
# The kubelet may learn of a change just after we do.
_SECOND_LOOK = 0.3
# Changes belong to one storm until there is a silence this long.
_CALM = 1.0
# A storm may last this long at full speed, as the start of one pod does. Then the gap grows, up to the longest.
_SHORT_STORM, _LONGEST_STORM_GAP = 1.0, 2.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 16.0
_NEVER = float("-inf")


# A watch that was suspended in its turn must not stop the others.
_PATIENCE = 6.0


class Turns:
    """Makes the watches on one node ask the kubelet one at a time.

    One change wakes them all at the same instant, and six that asked together would use up the kubelet's burst.
    The turn is an advisory lock on the folder of the kubelet's socket: that writes nothing, works across containers,
    and ends with its holder.
    """

    def __init__(self) -> None:
        self._held: int | None = None
        self._waiting_since: float | None = None

    def take(self, folder: str | None) -> bool:
        """Whether the kubelet may be asked now. Where the folder cannot be locked, it always may."""
        now = time.monotonic()
        try:
            if folder:
                self._lock(folder)
        except BlockingIOError:
            self._waiting_since = self._waiting_since or now
            if now - self._waiting_since < _PATIENCE:
                return False
        except OSError:
            pass
        self._waiting_since = None
        return True

    async def pass_on(self, rest: float) -> None:
        """Ends the turn after `rest` seconds, in which the kubelet's limit recovers."""
        if self._held is not None:
            await asyncio.sleep(rest)
        self.close()

    def close(self) -> None:
        if self._held is not None:
            os.close(self._held)
        self._held = None

    def _lock(self, folder: str) -> None:
        self._held = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise


@frozen
class Pace:
    """Pure: times go in, and a time comes out."""

    last_read: float = _NEVER
    last_change: float = _NEVER
    storm_began: float = _NEVER
    # A change has come since the last read began.
    unread_change: bool = False
    second_look_owed: bool = False
    # Seconds to stay away, because the kubelet rejected the last read.
    backoff: float = 0
    # From 0 to 1, drawn anew for each read, so that watches which began together drift apart.
    chance: float = 0

    def after_change(self, now: float) -> "Pace":
        storm_began = now if now - self.last_change > _CALM else self.storm_began
        return replace(self, last_change=now, storm_began=storm_began, unread_change=True)

    def after_read(self, began: float, *, kubelet_starting: bool, chance: float) -> "Pace":
        owed = self.unread_change or kubelet_starting
        return replace(self, last_read=began, unread_change=False, second_look_owed=owed, backoff=0, chance=chance)

    def after_rejection(self, now: float, *, chance: float) -> "Pace":
        backoff = min(max(2 * self.backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)
        return replace(self, last_read=now, backoff=backoff, chance=chance)

    def next_read(self, idle: float) -> float:
        """The time of the next read, unless a change comes first. `idle` is the gap on a quiet node."""
        if self.backoff:
            gap = self.backoff
        elif self.unread_change:
            gap = self._storm_gap()
        elif self.second_look_owed:
            gap = max(_SECOND_LOOK, self._storm_gap())
        else:
            gap = idle
        return self.last_read + gap * (1 + self.chance / 4)

    def _storm_gap(self) -> float:
        if self.last_change <= self.storm_began + _SHORT_STORM:
            return _SHORTEST_GAP
        return min((self.last_change - self.storm_began) / 2, _LONGEST_STORM_GAP)
