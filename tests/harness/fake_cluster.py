"""A kubectl that answers from files, for the clusters that one machine cannot run."""

import json
import os
import shlex
import sys
from pathlib import Path

from dpctl.model.api import ApiKind
from tests.harness.running import Dpctl

# A shell script, so that a thousand calls cost little. Each pod is a script too.
KUBECTL = """#!/bin/sh
cd "$(dirname "$0")"
(set -f; printf '%s\\n' "$(printf '%s ' $*)" >> calls)
while [ "${1#--}" != "$1" ]; do shift; done
[ -f before ] && . ./before
case "$1 $2 $*" in
    "create "*) case "$*" in *--dry-run*) exec cat ;; *) exec tee created.json ;; esac ;;
    "get pods "*" dpctl-debug-"*) exec cat debug-pod.json ;;
    "get nodes "*) exec cat nodes.json ;;
    "get pods "*--all-namespaces*--selector*) exec cat all-pods.json ;;
    "get pods "*--selector*) exec cat "pods-$6.json" ;;
    "get "*) exec cat "objects-${2%%.*}.json" ;;
    "exec "*) pod=${4%%-debug-*}; shift 8; . "./$pod" ;;
esac
"""
FAILED = 's=$?; echo "command terminated with exit code $s" >&2; exit $s'


class FakeCluster:
    def __init__(self, folder: Path):
        self.folder, self._nodes, self._pods = folder, [], []
        # By kind, those other than the Nodes and dpctl's own pods.
        self.objects = {kind: [] for kind in ApiKind}
        folder.mkdir()
        (folder / "kubectl").write_text(KUBECTL)
        (folder / "kubectl").chmod(0o755)
        self.path = f"{folder}:{os.environ['PATH']}"
        self._dpctl = Dpctl(env={"PATH": self.path})

    @property
    def dpctl(self) -> Dpctl:
        self.write()
        return self._dpctl

    def write(self) -> None:
        lists = {"nodes": self._nodes, "all-pods": self._pods}
        lists |= {f"objects-{kind}": items for kind, items in self.objects.items()}
        for namespace in {"kube-system", *(pod["metadata"]["namespace"] for pod in self._pods)}:
            lists[f"pods-{namespace}"] = [pod for pod in self._pods if pod["metadata"]["namespace"] == namespace]
        for name, items in lists.items():
            (self.folder / f"{name}.json").write_text(json.dumps({"kind": "List", "items": items}, indent=4))

    @property
    def calls(self) -> list[str]:
        log = self.folder / "calls"
        return [line.strip() for line in log.read_text().splitlines()] if log.exists() else []

    def before_each_call(self, script: str) -> None:
        (self.folder / "before").write_text(script)

    def add_node(self, name: str, script, *, capacity=None, labels=None, spec=None, ready="True", status=None, **pod):
        """`script` is what exec runs: shell text, or a node's own Dpctl. With None, the node has no pod."""
        amounts = {"cpu": "16", "pods": "110", **{key: str(value) for key, value in (capacity or {}).items()}}
        self._nodes.append(
            {
                "metadata": {"name": name, "labels": labels or {}},
                "spec": spec or {},
                "status": {
                    "capacity": amounts,
                    "allocatable": amounts,
                    "conditions": [{"type": "Ready", "status": ready}],
                    "nodeInfo": {"kubeletVersion": "v1.33.4-eks-1"},
                    **(status or {}),
                },
            }
        )
        if script is not None:
            self.add_pod(f"dpctl-{name}", name, script, **pod)

    def add_pod(self, name: str, node: str, script, *, namespace="kube-system", waiting=None, selector=None, meta=None):
        state = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
        self._pods.append(
            {
                "metadata": {"name": name, "namespace": namespace, **(meta or {})},
                "spec": {"nodeName": node, "nodeSelector": selector or {}},
                "status": {"phase": "Pending" if waiting else "Running", "containerStatuses": [{"state": state}]},
            }
        )
        if isinstance(script, Dpctl):
            (programs := self.folder / f"bin-{name}").mkdir()
            (programs / "python3").symlink_to(sys.executable)
            (programs / "dpctl").write_text(f'#!/bin/sh\nexec {shlex.join(script.argv())} "$@"\n')
            (programs / "dpctl").chmod(0o755)
            script = f'PATH={programs}:$PATH "$@" || {{ {FAILED}; }}'
        (self.folder / name).write_text(script)
