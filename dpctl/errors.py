"""Every way in which a question can go unanswered, and the limits behind some of them."""

import errno
import os
import sys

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


class TooOld(Unreadable):
    """A snapshot lacks something that its dpctl did not read yet."""


class Blocked(Unreadable):
    """A read of `path` did not return in time, as happens under a wedged driver."""

    def __init__(self, cause: str, next_step: str = "", *, path: str = "") -> None:
        super().__init__(cause, next_step)
        self.path = path

    @classmethod
    def after(cls, path: str, timeout: float) -> "Blocked":
        cause = f"a read of {path} did not return within {timeout:g}s"
        return cls(cause, "See `dmesg` for a hung driver or file system.", path=path)


class InvalidConfiguration(Unreadable):
    """A file of the kubelet's configuration was read, but is none, or has a value that no kubelet takes."""


class NotServed(Unreadable):
    """This release of the kubelet has no such call, which is no fault."""


class LeftOut(Unreadable):
    """A source is not there to be read, by the user's choice or by the kind of host root, which is no fault."""


class Damaged(Unreadable):
    """A state file was read, but is cut or broken. `file_type` is what it seems to have been."""

    def __init__(self, cause: str, next_step: str = "", *, file_type: str | None = None) -> None:
        super().__init__(cause, next_step)
        self.file_type = file_type


class LimitExceeded(DpctlError):
    """The input is larger or deeper than dpctl accepts."""


class Exhausted(LimitExceeded):
    """dpctl itself ran out of descriptors, threads or memory, so it has learnt nothing about the node."""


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


def no_threads() -> Exhausted:
    next_step = "Raise `ulimit -u`, or the limit on processes or memory of its container."
    return Exhausted("dpctl cannot start another thread or process", next_step)


def require_linux(what: str) -> None:
    """A workstation may run anything, and must not be taken for a node."""
    if sys.platform != "linux":
        raise InvalidRequest(
            f"{what} needs Linux, and this machine runs {sys.platform}",
            "Ask a node with --node NAME --debug-pod, or read a snapshot with --from FILE.",
        )


def shortage_behind(error: BaseException) -> Exhausted | None:
    """The shortage on dpctl's own side that this error stands for, if it stands for one."""
    if isinstance(error, Exhausted):
        return error
    # Python tells of these two by nothing but their text.
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        return no_threads()
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, ImportError) and str(error).endswith(os.strerror(errno.EMFILE)):
        number = errno.EMFILE
    if number == errno.EMFILE:
        return Exhausted("dpctl has run out of file descriptors: too many open files", "Raise `ulimit -n`.")
    if number == errno.ENFILE:
        return Exhausted("the system has run out of file descriptors: too many open files", "Raise fs.file-max.")
    if number == errno.ENOMEM or isinstance(error, MemoryError):
        return Exhausted("dpctl has run out of memory", "Raise its limit, or free some on the node.")
    if number == errno.EAGAIN:  # what fork says
        return no_threads()
    return None


def as_failure(error: BaseException) -> DpctlError:
    """Any exception as an error that names its cause. Unforeseen ones too end in "unanswered", never in "bad news"."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, DpctlError):
        return error
    if shortage := shortage_behind(error):
        return shortage
    if isinstance(error, OSError):
        where = f" on {error.filename}" if error.filename else ""
        return DpctlError(f"the system reported: {error.strerror or error}{where}", "Remove that cause and try again.")
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    where = f" at {'/'.join(frames[-1].filename.split('/')[-2:])}:{frames[-1].lineno}" if frames else ""
    cause = f"a fault in dpctl: {type(error).__name__}{where}: {str(error)[:200]}"
    return DpctlError(cause, "Report it, with `dpctl snapshot --redact` of the node if that works.")


def file_error(path: str, error: OSError) -> DpctlError:
    """Words an operating system error about `path`."""
    if shortage := shortage_behind(error):
        return shortage
    if isinstance(error, PermissionError):
        return PermissionDenied(f"permission denied on {path}", "Run dpctl as root, for example with sudo.")
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFound(f"{path} does not exist", "Check the path.")
    return Unreadable(f"cannot read {path}: {(error.strerror or str(error)).lower()}", "Check the path.")


def without_frames(error: DpctlError) -> DpctlError:
    """For one that is kept. Its frames hold the read before it, so a watch would keep every read that it ever made."""
    link: BaseException | None = error
    while link is not None:
        link.__traceback__ = None
        link = link.__cause__ or link.__context__
    return error
