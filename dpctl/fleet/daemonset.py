"""The DaemonSet. docs/fleet.md says what each part of it is for, and what it grants."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Any, NamedTuple, TypeAlias

from dpctl.errors import InvalidRequest
from dpctl.model.coverage import Omission
from dpctl.model.distributions import DEFAULT_ROOT, RUNTIME_SOCKETS, Distribution
from dpctl.model.frozen import frozen
from dpctl.settings import DEFAULT_PLUGIN_DIR, Settings
from dpctl.vendors.nvidia_stack import OPERATOR_FOLDER

NAME = "dpctl"
NAME_LABEL = "app.kubernetes.io/name"
DEFAULT_NAMESPACE = "kube-system"
MEMORY_LIMIT = "256Mi"
HOST = "/host"
_METRICS = "/metrics"
_DNS_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")
_LABEL_VALUE = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_LABEL = re.compile(rf"((?:[a-z0-9.-]{{1,253}}/)?{_LABEL_VALUE})==?({_LABEL_VALUE}|)", re.ASCII)
# Not /sys whole: what is mounted below it, such as the cgroups, would come along and stay writable.
_HARDWARE = ("/sys/devices", "/sys/bus", "/sys/kernel/mm", "/sys/module", "/proc/driver")
# On Ubuntu kern.log belongs to syslog and to this group, and the pod's root may not override that.
_ADM = 4
_CGROUPS = "/sys/fs/cgroup"

_Json: TypeAlias = dict[str, Any]


@frozen
class Rollout:
    _: KW_ONLY
    image: str
    namespace: str = DEFAULT_NAMESPACE
    node_labels: Mapping[str, str] = field(default_factory=dict)
    distribution: Distribution | None = None
    # Without the kubelet's root, /dev, /etc, /usr, the CDI specs, the runtime and the host's processes.
    minimal: bool = False
    selinux: bool = False
    kernel_log: bool = True
    # Whether its pods are admitted under pressure, at the price that they can preempt a job.
    critical: bool = False
    # With the capabilities to look into containers and processes.
    deep: bool = False
    more_paths: Sequence[str] = ()
    # On the host. Without one, the container idles.
    textfile: str | None = None
    every: float = 30
    metrics_options: Sequence[str] = ()


class _Mount(NamedTuple):
    path: str
    type: str = "Directory"


def parse_labels(selectors: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for part in (part.strip() for each in selectors for part in each.split(",")):
        if not (match := _LABEL.fullmatch(part)):
            raise InvalidRequest(f"{part!r} is not a label and its value", "Give KEY=VALUE, as in a nodeSelector.")
        if labels.setdefault(match[1], match[2]) != match[2]:
            raise InvalidRequest(f"no node has two values for {match[1]}", "Give one.")
    return labels


def check_namespace(namespace: str) -> None:
    if not _DNS_LABEL.fullmatch(namespace):
        raise InvalidRequest(f"{namespace!r} is not a namespace's name", "Use lower-case letters, digits and dashes.")


def check_image(image: str) -> None:
    if not re.fullmatch(r"\w[\w./:@\[\]-]*", image, re.ASCII):
        raise InvalidRequest(f"{image!r} is not an image's name", "Give one such as REGISTRY/NAME:TAG.")


def daemon_set(rollout: Rollout, settings: Settings) -> _Json:
    """The locations in `settings` are those on the nodes."""
    check_namespace(rollout.namespace)
    check_image(rollout.image)
    volumes, mounts = zip(*_volumes(rollout, settings), strict=True)
    security = {
        "runAsUser": 0,  # the sockets and state files are root's alone
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"], **({"add": added} if (added := _capabilities(rollout)) else {})},
        "seccompProfile": {"type": "RuntimeDefault"},
        **({"seLinuxOptions": {"type": "spc_t"}} if rollout.selinux else {}),
    }
    container = {
        "name": NAME,
        "image": rollout.image,
        "imagePullPolicy": "IfNotPresent",  # a sick node may not reach the registry
        "command": _command(rollout),
        "env": _environment(rollout, settings),
        # Burstable, so that the static policies pin nothing for it.
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": MEMORY_LIMIT}},
        "securityContext": security,
        "volumeMounts": mounts,
    }
    pod = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service named dpctl would set DPCTL_* variables
        "hostPID": not rollout.minimal,
        "nodeSelector": {"kubernetes.io/os": "linux", **rollout.node_labels},
        # GPU taints go by many names, and a sick node has more.
        "tolerations": [{"operator": "Exists"}],
        **({"priorityClassName": "system-node-critical"} if rollout.critical else {}),
        **({"securityContext": {"supplementalGroups": [_ADM]}} if _reads_earlier_boots(rollout) else {}),
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": volumes,
    }
    labels = {NAME_LABEL: NAME}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": NAME, "namespace": rollout.namespace, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def _reads_earlier_boots(rollout: Rollout) -> bool:
    return rollout.kernel_log and not rollout.minimal


def _capabilities(rollout: Rollout) -> list[str]:
    if rollout.deep and rollout.minimal:
        raise InvalidRequest("--deep needs the host's processes, which --minimal leaves out", "Give only one of them.")
    if rollout.deep and not rollout.kernel_log:
        raise InvalidRequest("the capabilities of --deep open the kernel log too", "Leave out --no-kernel-log.")
    if rollout.deep:
        return ["DAC_READ_SEARCH", "NET_ADMIN", "SYS_ADMIN", "SYS_PTRACE", "SYSLOG"]
    return ["SYSLOG"] if rollout.kernel_log else []


def _command(rollout: Rollout) -> list[str]:
    if rollout.textfile is None:
        return ["sleep", "infinity"]
    inside = f"{_METRICS}/{posixpath.basename(rollout.textfile)}"
    every = f"{rollout.every:.3f}".rstrip("0").rstrip(".")
    return [NAME, "metrics", "--textfile", literal(inside), "--every", every, *map(literal, rollout.metrics_options)]


def _environment(rollout: Rollout, settings: Settings) -> list[_Json]:
    places = {
        "PLUGIN_DIR": [settings.plugin_dir] if settings.plugin_dir else [],
        "KUBELET_ROOT": [settings.kubelet_root] if settings.kubelet_root else [],
        "KUBELET_CONFIG": settings.kubelet_configs,
    }
    values = {name: ":".join(map(_host_path, paths)) for name, paths in places.items() if paths}
    choices = {
        Omission.KERNEL_LOG: not rollout.kernel_log,
        Omission.CONTAINERS: not rollout.deep,
        Omission.KUBELET_FILES: rollout.minimal,
        Omission.HOST_PATHS: True,
    }
    values["LEFT_OUT"] = ",".join(omission for omission, is_chosen in choices.items() if is_chosen)
    return [
        {"name": "DPCTL_HOST_ROOT", "value": HOST},
        {"name": "DPCTL_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        *({"name": f"DPCTL_{name}", "value": literal(value)} for name, value in values.items()),
    ]


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) in commands and variables."""
    return text.replace("$", "$$")


def _volumes(rollout: Rollout, settings: Settings) -> Iterator[tuple[_Json, _Json]]:
    wanted = sorted(_Mount(_host_path(path), kind) for path, kind in _host_mounts(rollout, settings))
    kept: list[_Mount] = []
    for mount in wanted:
        if not any(f"{mount.path}/".startswith(f"{outer.path.rstrip('/')}/") for outer in kept):
            kept.append(mount)
    names = set[str]()
    for path, kind in kept:
        name = re.sub("[^a-z0-9]+", "-", path.lower())[-50:].strip("-") or "host"
        if name in names or name == "metrics":
            name += f"-{len(names)}"
        names.add(name)
        mount_options = {"name": name, "mountPath": f"{HOST}{path}".rstrip("/"), "readOnly": True}
        if path not in (*_HARDWARE, _CGROUPS):
            # Otherwise this pod would keep other pods' volumes mounted after they have gone.
            mount_options["mountPropagation"] = "HostToContainer"
        yield {"name": name, "hostPath": {"path": path, "type": kind}}, mount_options
    if rollout.textfile is not None:
        folder = {"path": posixpath.dirname(_host_path(rollout.textfile)), "type": "DirectoryOrCreate"}
        if folder["path"] == "/":
            raise InvalidRequest("that would mount the host's / for writing", "Give --textfile a folder of its own.")
        yield {"name": "metrics", "hostPath": folder}, {"name": "metrics", "mountPath": _METRICS}


def _host_mounts(rollout: Rollout, settings: Settings) -> Iterator[_Mount]:
    distribution = rollout.distribution
    root = settings.kubelet_root or (distribution.root if distribution else DEFAULT_ROOT)
    yield from map(_Mount, (settings.plugin_dir or DEFAULT_PLUGIN_DIR, "/var/log/pods", *_HARDWARE))
    if rollout.minimal:
        yield from (_Mount(f"{root}/{name}") for name in ("pod-resources", "plugins_registry"))
    else:
        # The kubelet replaces its state files, so a mount of one file would go on showing the old one.
        yield from (_Mount(root), _Mount("/dev"), _Mount("/var/run/cdi", "DirectoryOrCreate"))
        yield _Mount("/run/systemd/transient", "DirectoryOrCreate")  # Talos has no systemd
        # Their folders, since a runtime makes a new socket at each start.
        own_socket = distribution and distribution.runtime_socket
        sockets = [own_socket] if own_socket else RUNTIME_SOCKETS
        yield from (_Mount(posixpath.dirname(path), "DirectoryOrCreate") for path in sockets)
        yield _Mount(OPERATOR_FOLDER, "DirectoryOrCreate")
        # Whole, as no folder below them is on every node, and none can be made where they are read-only.
        yield from map(_Mount, ("/etc", "/usr", *(distribution.mounts if distribution else ())))
    if _reads_earlier_boots(rollout):
        yield _Mount("/var/log")
    if rollout.deep:
        yield _Mount(_CGROUPS)  # on cgroup v1 the hierarchies below it stay writable, so not by default
    for path in map(_host_path, settings.kubelet_configs):
        # Its folder shows FILE.d too, and a file that is replaced. That is too much to give a minimal pod.
        folder = posixpath.dirname(path)
        yield _Mount(path, "") if rollout.minimal or folder == "/" else _Mount(folder)
    yield from (_Mount(path, "") for path in rollout.more_paths)


def _host_path(path: str) -> str:
    if not path.startswith("/") or ":" in path or not path.isprintable():
        raise InvalidRequest(f"{path!r} is no path to mount on a node", "Give an absolute path without a colon.")
    return "/" + posixpath.normpath(path).lstrip("/")
