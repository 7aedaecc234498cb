"""The ends of containers' logs."""

import re
from collections.abc import Mapping

from dpctl.capture import Capture
from dpctl.errors import DpctlError
from dpctl.files import names_if_readable
from dpctl.model.runtime import ContainerLog
from dpctl.node.describe_pod import find_pod
from dpctl.reading.host import Host
from dpctl.subjects.containers.pod_log import container_log
from dpctl.subjects.kubelet.sources import POD_LOGS, pod_logs_dir

_END_OF_LOG = 64 << 10
_LOG_NAME = re.compile(r"([0-9]{1,9})\.log")


def log_folder(capture: Capture, uid: str) -> str | None:
    logged = (capture[POD_LOGS].value or {}).get(uid)
    return f"{pod_logs_dir(capture)}/{logged.namespace}_{logged.name}_{uid}" if logged else None


def log_numbers(host: Host, folder: str) -> list[int]:
    """The kubelet numbers a container's logs by its restarts."""
    return sorted(int(match[1]) for match in map(_LOG_NAME.fullmatch, names_if_readable(host, folder) or ()) if match)


def end_of_log(host: Host, folder: str, number: int) -> bytes:
    try:
        return host.read_end(f"{folder}/{number}.log", _END_OF_LOG)
    except DpctlError:
        return b""  # it was rotated meanwhile, or is a link to a folder that is not mounted


def read_own_logs(host: Host, capture: Capture, wanted: str, namespace: str | None) -> Mapping[str, ContainerLog]:
    """By container, for the one pod that `describe pod` was asked about. Empty unless that pod is here."""
    try:
        pod_folder = log_folder(capture, find_pod(capture, wanted, namespace).uid or "")
    except DpctlError:
        return {}
    logs = {}
    for name in host.names_in(pod_folder) if pod_folder else ():
        folder = f"{pod_folder}/{name}"
        # One that has just started again has not got far.
        for age, number in enumerate(log_numbers(host, folder)[:-3:-1]):
            if log := container_log(end_of_log(host, folder, number), is_older=bool(age)):
                logs[name] = log
                break
    return logs
