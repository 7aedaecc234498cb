"""etcd, the API server, the controllers and the scheduler, inside a real node's namespaces."""

import json
import subprocess

from tests.harness.running import until


def start_control_plane(node, address: str) -> subprocess.Popen:
    """Writes the `kubeconfig` of `node`, a RealNode, and returns the scheduler's process."""
    d = node.dir
    subprocess.run(["openssl", "genrsa", "-out", d / "sa.key", "2048"], check=True, capture_output=True)
    (d / "tokens").write_text("lab,admin,1,system:masters\n")
    (d / "kubeconfig").write_text(
        json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "lab",
                "clusters": [
                    {
                        "name": "lab",
                        "cluster": {"server": f"https://{address}:6443", "insecure-skip-tls-verify": True},
                    }
                ],
                "users": [{"name": "lab", "user": {"token": "lab"}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            }
        )
    )
    gates = [f"--feature-gates={name}={on}" for name, on in node.gates.items()]
    versions = ["v1alpha3", "v1beta1", "v1beta2"][: node.minor - 30] if node.dra else []
    controllers = ["serviceaccount", "daemonset", "job", "resourcequota", "root-ca-cert-publisher"]
    if node.dra:
        controllers += ["resourceclaim-controller", "garbage-collector-controller"]
    node.spawn("etcd", "etcd", "--data-dir=/run/etcd")
    node.spawn(
        "apiserver",
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--cert-dir=/run/certs",
        f"--advertise-address={address}",
        f"--token-auth-file={d}/tokens",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={d}/sa.key",
        f"--service-account-signing-key-file={d}/sa.key",
        "--service-account-issuer=https://localhost",
        "--service-cluster-ip-range=198.51.100.0/24",
        "--allow-privileged",
        "--disable-admission-plugins=TaintNodesByCondition",
        *(f"--runtime-config=resource.k8s.io/{version}=true" for version in versions),
        *gates,
    )
    until(lambda: not node.run("kubectl", "get", "--raw=/readyz").returncode, "the API server", 90)
    node.spawn(
        "controllers",
        "kube-controller-manager",
        f"--kubeconfig={d}/kubeconfig",
        "--leader-elect=false",
        "--secure-port=0",
        f"--controllers={','.join(controllers)}",
        *gates,
    )
    scheduler = node.spawn(
        "scheduler",
        "kube-scheduler",
        f"--kubeconfig={d}/kubeconfig",
        "--leader-elect=false",
        "--secure-port=0",
        *gates,
    )
    until(lambda: not node.run("kubectl", "get", "serviceaccount", "default").returncode, "the controllers")
    return scheduler
