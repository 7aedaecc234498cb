"""Where each distribution keeps its kubelet's configuration, flags and binary."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field

from dpctl.model.frozen import frozen

DEFAULT_ROOT = "/var/lib/kubelet"
KUBELET_SERVICE = "kubelet.service"
# CRI-O's comes first, as Docker brings a containerd that no kubelet uses.
RUNTIME_SOCKETS = ("/run/crio/crio.sock", "/run/containerd/containerd.sock")


@frozen
class Distribution:
    name: str
    _: KW_ONLY
    # The main file is the first of these that exists.
    files: tuple[str, ...] = ()
    # Folders of *.conf files, which apply on top of it.
    drop_ins: tuple[str, ...] = ()
    # Files of shell variables that hold flags, for when no service file says which are used.
    variable_files: tuple[str, ...] = ()
    # A file with one flag on each line, and the variables that it may use.
    arguments_file: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    # A YAML file, with a FILE.d beside it, whose `kubelet-arg` lists flags.
    rancher_file: str | None = None
    # The option of its own program that passes flags on to the kubelet.
    passing_option: str | None = None
    # What it sets without saying so in any file.
    built_in: Mapping[str, object] = field(default_factory=dict)
    services: tuple[str, ...] = (KUBELET_SERVICE,)
    # How the name starts of a process that has the kubelet built in.
    process: str | None = None
    root: str = DEFAULT_ROOT
    # Binaries that answer --version with the kubelet's.
    programs: tuple[str, ...] = ()
    # The socket and the configuration of the containerd that comes with it.
    runtime_socket: str | None = None
    runtime_config: str | None = None
    # The folders that a pod must be given to see all that, apart from /etc and /usr.
    mounts: tuple[str, ...] = ()


_EXTRA_ARGS = ("/etc/default/kubelet", "/etc/sysconfig/kubelet")
# Neither has a threshold for memory.
_RANCHER_DEFAULTS: Mapping[str, object] = {"evictionHard": {}}
_RANCHER_RUNTIME = "/run/k3s/containerd/containerd.sock"

KUBEADM = Distribution(
    "kubeadm",
    files=(f"{DEFAULT_ROOT}/config.yaml",),
    variable_files=(f"{DEFAULT_ROOT}/kubeadm-flags.env", *_EXTRA_ARGS),
    programs=("/usr/local/bin/kubelet", "/usr/bin/kubelet", "/opt/bin/kubelet"),
)
DISTRIBUTIONS = (
    KUBEADM,
    Distribution(
        "eks",
        files=("/etc/kubernetes/kubelet/config.json", "/etc/kubernetes/kubelet/kubelet-config.json"),
        drop_ins=("/etc/kubernetes/kubelet/config.json.d",),
        variable_files=("/etc/eks/kubelet/environment",),
        programs=("/usr/bin/kubelet",),
    ),
    Distribution(
        "gke",
        files=("/home/kubernetes/kubelet-config.yaml",),
        variable_files=("/etc/default/kubelet",),
        programs=("/home/kubernetes/bin/kubelet",),
        mounts=("/home/kubernetes",),
    ),
    Distribution(
        "aks",
        files=("/etc/default/kubeletconfig.json",),
        variable_files=("/etc/default/kubelet",),
        programs=("/usr/local/bin/kubelet", "/opt/bin/kubelet"),
        mounts=("/opt",),
    ),
    Distribution(
        "openshift",
        # Under kubeadm this path is a kubeconfig, which does not count.
        files=("/etc/kubernetes/kubelet.conf",),
        drop_ins=("/etc/openshift/kubelet.conf.d",),
        programs=("/usr/bin/kubelet",),
    ),
    Distribution(
        "microshift",
        files=("/var/lib/microshift/resources/kubelet/config/config.yaml",),
        services=("microshift.service",),
        process="microshift",
        mounts=("/var/lib/microshift/resources/kubelet/config",),
    ),
    Distribution(
        "k3s",
        drop_ins=("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d",),
        rancher_file="/etc/rancher/k3s/config.yaml",
        passing_option="kubelet-arg",
        built_in=_RANCHER_DEFAULTS,
        services=("k3s.service", "k3s-agent.service"),
        process="k3s",
        programs=("/usr/local/bin/k3s", "/usr/bin/k3s", "/opt/bin/k3s"),
        runtime_socket=_RANCHER_RUNTIME,
        runtime_config="/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
        mounts=("/var/lib/rancher/k3s/agent/etc",),
    ),
    Distribution(
        "rke2",
        drop_ins=("/var/lib/rancher/rke2/agent/etc/kubelet.conf.d",),
        rancher_file="/etc/rancher/rke2/config.yaml",
        passing_option="kubelet-arg",
        built_in=_RANCHER_DEFAULTS,
        services=("rke2-server.service", "rke2-agent.service"),
        programs=("/var/lib/rancher/rke2/bin/kubelet",),
        runtime_socket=_RANCHER_RUNTIME,
        runtime_config="/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
        mounts=("/var/lib/rancher/rke2",),
    ),
    Distribution(
        "k0s",
        files=("/run/k0s/kubelet/config.yaml", "/run/k0s/config.yaml", "/var/lib/k0s/kubelet-config.yaml"),
        passing_option="kubelet-extra-args",
        services=("k0sworker.service", "k0scontroller.service"),
        root="/var/lib/k0s/kubelet",
        programs=("/var/lib/k0s/bin/kubelet",),
        runtime_socket="/run/k0s/containerd.sock",
        runtime_config="/etc/k0s/containerd.toml",
        mounts=("/run/k0s", "/var/lib/k0s"),
    ),
    Distribution(
        "microk8s",
        arguments_file="/var/snap/microk8s/current/args/kubelet",
        variables={
            "SNAP": "/snap/microk8s/current",
            "SNAP_DATA": "/var/snap/microk8s/current",
            "SNAP_COMMON": "/var/snap/microk8s/common",
        },
        services=("snap.microk8s.daemon-kubelite.service",),
        process="kubelite",
        root="/var/snap/microk8s/common/var/lib/kubelet",
        runtime_socket="/var/snap/microk8s/common/run/containerd.sock",
        runtime_config="/var/snap/microk8s/current/args/containerd.toml",
        mounts=("/var/snap/microk8s",),
    ),
    Distribution("talos", files=("/etc/kubernetes/kubelet.yaml",), services=()),
    Distribution(
        "bottlerocket",
        files=("/etc/kubernetes/kubelet/config",),
        variable_files=("/etc/kubernetes/kubelet/env",),
        programs=("/usr/bin/kubelet",),
    ),
)
BY_NAME = {distribution.name: distribution for distribution in DISTRIBUTIONS}
