"""The faults that the demo's node can be given."""

from enum import StrEnum


class Scenario(StrEnum):
    HELD_FAULT = "held-fault"
    HEALTHY = "healthy"
    IDLE_FAULT = "idle-fault"
    DEAD_PLUGIN = "dead-plugin"
    FROZEN_PLUGIN = "frozen-plugin"
    WRONG_DIRECTORY = "wrong-directory"
    BROKEN_ALLOCATION = "broken-allocation"
    KUBELET_DOWN = "kubelet-down"
    XID = "xid"
    VANISHED_DEVICE = "vanished-device"
    LOST_ACCESS = "lost-access"
    UNINVITED_USER = "uninvited-user"
    DRIVER_MISMATCH = "driver-mismatch"
    NO_FABRIC_MANAGER = "no-fabric-manager"
    PORT_DOWN = "port-down"
    PORT_SLOW = "port-slow"
    DRA = "dra"
    DEAD_DRIVER = "dead-driver"
    STUCK_CLAIM = "stuck-claim"

    @property
    def uses_dra(self) -> bool:
        return self in (Scenario.DRA, Scenario.DEAD_DRIVER, Scenario.STUCK_CLAIM)
