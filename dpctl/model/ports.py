"""The ports of RDMA adapters."""

import re
from typing import NamedTuple


class Port(NamedTuple):
    # The RDMA device, such as mlx5_0.
    device: str
    number: int
    # As the kernel names them, such as ACTIVE and LinkUp. None if the driver did not tell.
    state: str | None = None
    physical_state: str | None = None
    # Such as "400 Gb/sec (4X NDR)".
    rate: str | None = None
    link_layer: str | None = None
    # The maker's name for the card, which tells a node's compute adapters from its storage ones.
    board: str | None = None

    @property
    def name(self) -> str:
        return self.device if self.number == 1 else f"{self.device}/{self.number}"

    @property
    def is_active(self) -> bool:
        return self.state in ("ACTIVE", "ACTIVE_DEFER")

    @property
    def gigabits(self) -> float | None:
        """Per second. A port that is down reports a rate that means nothing."""
        number = re.match(r"[0-9]{1,6}(?:\.[0-9]+)?", self.rate or "")
        return float(number[0]) if number and self.is_active else None

    @property
    def summary(self) -> str:
        if self.state is None:
            return "unknown"
        if self.is_active:
            return f"{self.state} at {self.gigabits:g} Gb/s" if self.gigabits else self.state
        return f"{self.state} ({self.physical_state})" if self.physical_state else self.state
