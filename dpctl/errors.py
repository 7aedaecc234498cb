"""Every way in which a question can go unanswered, and the limits behind some of them."""

MAX_BYTES = 64 << 20  # of one gRPC message or one state file
MAX_MANIFEST_BYTES = 8 << 20  # with its aliases expanded
MAX_SNAPSHOT_BYTES = 128 << 20
MAX_NESTING = 100
# Not dpctl's: the gRPC library's default, which the kubelet does not raise.
KUBELET_MESSAGE_LIMIT = 4 << 20


class DpctlError(Exception):
    """A failure with its `cause` and the `next_step` to take, each one line for an operator."""

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.next_step = next_step

    # Values hold errors, and two readings of an unchanged node must compare equal.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, DpctlError) and (type(self), self.cause) == (type(other), other.cause)

    def __hash__(self) -> int:
        return id(type(self))


class InvalidRequest(DpctlError):
    """The caller's arguments contradict each other or the node."""


class Refused(DpctlError):
    """The call could disturb the node, so it was not made."""


class NotFound(DpctlError):
    """There is no such socket, file, resource or device."""


class PermissionDenied(DpctlError):
    """This user may not open the socket or file."""


class Unreadable(DpctlError):
    """A file cannot be read, or is not what it should be."""


class Damaged(Unreadable):
    """A state file was read, but is cut or broken. `file_type` is what it seems to have been."""

    def __init__(self, cause: str, next_step: str = "", *, file_type: str | None = None) -> None:
        super().__init__(cause, next_step)
        self.file_type = file_type


class LimitExceeded(DpctlError):
    """The input is larger or deeper than dpctl accepts."""


class NotListening(DpctlError):
    """The socket file exists, but no process listens on it."""


class Unresponsive(DpctlError):
    """The peer exists, but did not answer in time."""


class ConnectionLost(DpctlError):
    """The peer hung up during a call."""


class ProtocolViolation(DpctlError):
    """The peer's answer is not gRPC, or not the message that the API defines."""


class CallFailed(DpctlError):
    """The peer answered with a gRPC error: `status` is its name, such as UNIMPLEMENTED."""

    def __init__(self, cause: str, next_step: str = "", *, status: str = "", details: str = "") -> None:
        super().__init__(cause, next_step)
        self.status = status
        self.details = details

    @property
    def as_in_go(self) -> str:
        """As it would stand in one of the kubelet's messages."""
        code = "Canceled" if self.status == "CANCELLED" else self.status.title().replace("_", "")
        return f"rpc error: code = {code} desc = {self.details}"


def file_error(path: str, error: OSError) -> DpctlError:
    """Words an operating system error about `path`."""
    if isinstance(error, PermissionError):
        return PermissionDenied(f"permission denied on {path}", "Run dpctl as root, for example with sudo.")
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFound(f"{path} does not exist", "Check the path.")
    return Unreadable(f"cannot read {path}: {(error.strerror or str(error)).lower()}", "Check the path.")
