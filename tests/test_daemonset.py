import pytest
import yaml

from tests.harness.running import Dpctl

dpctl = Dpctl(options=["manifest", "--image", "example.com/dpctl:1.0"])


def pod_of(*options) -> tuple[dict, dict, dict]:
    """The pod, its container, and its mounts by the host's path."""
    pod = yaml.safe_load(dpctl(*options).stdout)["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    paths = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"]}
    assert len(paths) == len(pod["volumes"])
    return pod, container, {paths[mount["name"]]: mount for mount in container["volumeMounts"]}


def test_the_default_has_no_privilege_and_writes_nothing():
    pod, container, mounts = pod_of()
    assert pod["automountServiceAccountToken"] is False and "hostNetwork" not in pod and "ports" not in container
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["SYSLOG"]}
    assert not container["securityContext"]["privileged"] and "seLinuxOptions" not in container["securityContext"]
    assert all(mount["readOnly"] for mount in mounts.values()) and not {"/", "/sys", "/proc", "/run", "/var/lib"} & set(
        mounts
    )
    assert mounts["/var/lib/kubelet"]["mountPropagation"] == "HostToContainer"
    assert yaml.safe_load(dpctl().stdout) == dpctl.json()


@pytest.mark.parametrize(
    ("options", "has_log", "left_out"),
    [
        ((), True, "containers,host-paths"),
        (("--kernel-log",), True, "containers,host-paths"),
        (("--no-kernel-log",), False, "kernel-log,containers,host-paths"),
        (("--minimal",), False, "kernel-log,containers,kubelet-files,host-paths"),
        (("--minimal", "--kernel-log"), True, "containers,kubelet-files,host-paths"),
        (("--deep",), True, "host-paths"),
    ],
)
def test_the_pod_is_told_what_it_was_made_without(options, has_log, left_out):
    _, container, _ = pod_of(*options)
    assert ("SYSLOG" in container["securityContext"]["capabilities"].get("add", ())) == has_log
    assert {each["name"]: each.get("value") for each in container["env"]}.get("DPCTL_LEFT_OUT") == left_out


def test_it_preempts_nothing_unless_asked_and_openshift_implies_selinux():
    assert "priorityClassName" not in pod_of()[0]
    assert pod_of("--critical")[0]["priorityClassName"] == "system-node-critical"
    assert pod_of("--distribution", "openshift")[1]["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}


def test_minimal_reaches_no_secret():
    pod, _, mounts = pod_of("--minimal")
    inside = [path.removeprefix("/var/lib/kubelet") for path in mounts if "kubelet" in path]
    assert inside == ["/device-plugins", "/plugins_registry", "/pod-resources"]
    assert not pod["hostPID"] and not {"/dev", "/etc", "/usr"} & set(mounts)


def test_other_places_selinux_and_metrics():
    places = [
        "--kubelet-root",
        "/var/lib/k0s/kubelet/",
        "--kubelet-config",
        "/srv/$(X).yaml",
        "--mount",
        "/a-b",
        "--mount",
        "/a/b",
    ]
    pod, container, mounts = pod_of(*places, "--selinux", "-l", "a.io/gpu=true,n=1", "--textfile", "/var/prom/d.prom")
    assert {"/var/lib/k0s/kubelet", "/var/lib/kubelet/device-plugins", "/srv", "/a-b", "/a/b"} <= set(mounts)
    assert {"name": "DPCTL_KUBELET_CONFIG", "value": "/srv/$$(X).yaml"} in container["env"]
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "a.io/gpu": "true", "n": "1"}
    assert container["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
    assert container["command"] == ["dpctl", "metrics", "--textfile", "/metrics/d.prom", "--every", "30"]
    assert [path for path, mount in mounts.items() if not mount.get("readOnly")] == ["/var/prom"]


@pytest.mark.parametrize(
    "words",
    ["--image=", "-n Ops", "-l a!=b", "--mount dev", "--textfile /a.prom", "--every 5s", "-o name", "--distribution x"],
)
def test_wrong_usage(words):
    assert "error: " in dpctl.fails(*words.split(), exits=2)
