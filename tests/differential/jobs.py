"""Compares `fit --all-nodes` on random pods and Jobs with a real scheduler, Job controller and three kubelets."""

import json
import time
from collections import Counter
from random import Random

from tests.harness.cluster import roll_out, wait_for_allocatable
from tests.harness.real_node import container, pod
from tests.harness.running import until

GPU, HOST, ZONE, RACK = "example.com/gpu", "kubernetes.io/hostname", "topology.kubernetes.io/zone", "rack"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NAMESPACES = ("default", "other")
_LABELS = {"node1": [f"{ZONE}=a", f"{RACK}=1"], "node2": [f"{ZONE}=a", f"{RACK}=2"], "node3": [f"{ZONE}=b"]}


def thing(version: str, kind: str, name: str, **rest) -> dict:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **rest}


def as_job(made: dict, count: int, **more) -> dict:
    template = {
        "metadata": {"labels": made["metadata"].get("labels", {})},
        "spec": made["spec"] | {"restartPolicy": "Never"},
    }
    job = thing("batch/v1", "Job", "", spec={"parallelism": count, "backoffLimit": 0, "template": template, **more})
    return job | {"metadata": {key: made["metadata"][key] for key in ("name", "namespace")}}


def prepare(nodes) -> None:
    first = nodes[0]
    for node in nodes:
        node.gpus = node.add_plugin(GPU, {f"gpu{n}": [n // 2] for n in range(4)})
        wait_for_allocatable(node, GPU, 4)
        first.kubectl("label", "node", node.name, *_LABELS[node.name])
    first.kubectl("create", "namespace", "other")
    first.apply(
        thing("node.k8s.io/v1", "RuntimeClass", "picky", handler="runc", scheduling={"nodeSelector": {ZONE: "a"}}),
        thing("node.k8s.io/v1", "RuntimeClass", "heavy", handler="runc", overhead={"podFixed": {"cpu": "7"}}),
    )
    for name, mode, place in (
        ("near", "ReadWriteMany", "node2"),
        ("far", "ReadWriteMany", "node9"),
        ("alone", "ReadWriteOncePod", "node1"),
    ):
        disk = {"accessModes": [mode], "storageClassName": ""}
        reach = {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOST, "operator": "In", "values": [place]}]}]}
        volume = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/run"}, "nodeAffinity": {"required": reach}}
        claim = thing(
            "v1",
            "PersistentVolumeClaim",
            name,
            spec=disk | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}},
        )
        claim["metadata"]["annotations"] = {
            "pv.kubernetes.io/bind-completed": "yes"
        }  # the lab has no volume controller
        first.apply(thing("v1", "PersistentVolume", name, spec=disk | volume), claim)
    roll_out(first)


def _selector(random: Random, name: str) -> dict:
    return random.choice(
        [
            {"matchLabels": {"app": random.choice("ab")}},
            {"matchLabels": {"case": name}},
            {"matchLabels": {"job-name": name}},
            {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "b"]}]},
            {
                "matchExpressions": [
                    {"key": "app", "operator": "Exists"},
                    {"key": "app", "operator": "NotIn", "values": ["a"]},
                ]
            },
        ]
    )


def _term(random: Random, name: str) -> dict:
    reach = random.choice([{}, {}, {"namespaces": ["other"]}, {"namespaceSelector": {}}])
    return {"labelSelector": _selector(random, name), "topologyKey": random.choice([HOST, HOST, ZONE, RACK]), **reach}


def _spread(random: Random, name: str, key: str) -> dict:
    more = random.choice([{}, {}, {"minDomains": 3}, {"nodeAffinityPolicy": "Ignore"}, {"matchLabelKeys": ["tier"]}])
    rule = {"maxSkew": random.choice([1, 1, 2]), "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    return rule | {"labelSelector": _selector(random, name), **more}


def random_case(random: Random, name: str) -> dict:
    limits = random.choice([{}, {GPU: 1}, {GPU: 1}, {GPU: 2}, {GPU: 3}])
    made = pod(name, container("main", limits))
    made["metadata"]["namespace"] = random.choice(["default", "default", "other"])
    made["metadata"]["labels"] = {"app": random.choice("ab"), "case": name, "tier": random.choice("xy")}
    spec, affinity = made["spec"], {}
    if random.random() < 0.2:
        port = {"containerPort": random.choice([29500, 29501]), "protocol": random.choice(["TCP", "TCP", "UDP"])}
        spec["containers"][0]["ports"] = [port]
    for kind, rate in (("podAffinity", 0.22), ("podAntiAffinity", 0.3)):
        if random.random() < rate:
            affinity[kind] = {REQUIRED: [_term(random, name) for _ in range(random.choice([1, 1, 1, 2]))]}
    volume = {
        "name": "data",
        "persistentVolumeClaim": {"claimName": random.choice(["near", "near", "far", "alone", "absent"])},
    }
    keys = random.sample([HOST, ZONE, RACK], random.choice([1, 1, 1, 2]))
    choices = {
        "affinity": (1, affinity),
        "topologySpreadConstraints": (0.3, [_spread(random, name, key) for key in keys]),
        "volumes": (0.12, [volume]),
        "runtimeClassName": (0.12, random.choice(["picky", "picky", "heavy", "heavy", "absent"])),
        "nodeSelector": (0.12, {ZONE: random.choice("ab")}),
        "schedulingGates": (0.02, [{"name": "example.com/queue"}]),
        "schedulerName": (0.02, "absent"),
    }
    spec |= {key: value for key, (rate, value) in choices.items() if random.random() < rate}
    if random.random() < 0.4:
        return made
    return as_job(made, random.randint(2, 6), **random.choice([{}, {}, {"completions": 3}]))


def run_jobs(nodes, seeds) -> tuple[Counter, list[str]]:
    """One case for each seed. Some stay for a while, as the next ones' neighbours."""
    first, tally, reports, present = nodes[0], Counter(), [], []
    for seed in seeds:
        random, name = Random(seed), f"c{seed}"
        case = random_case(random, name)
        result = first.dpctl.run("fit", "-f", "-", "--all-nodes", "-o", "json", input=json.dumps(case))
        assert result.returncode in (0, 1), (case, result.stderr)
        answers, before = json.loads(result.stdout), first.kubectl("get", "pods", "-A", "-o", "wide", "--show-labels")
        [placement] = answers["placements"]
        real = _submit(first, case, placement["wanted"])
        kind = _compare(result.returncode, placement, answers, real)
        tally.update(["cases", case["kind"], kind])
        if kind.startswith("WRONG"):
            reports.append(f"{kind} for seed {seed}: really {real}, not {placement}\n{json.dumps(case)}\n{before}")
        leaving = [each for each in present if random.random() < 0.35]
        if len(real) < placement["wanted"] or random.random() < 0.4:
            leaving.append(name)
        present = [each for each in (*present, name) if each not in leaving]
        _remove(nodes, leaving)
    _remove(nodes, present)
    return tally, reports


def _pods(first, names) -> list[dict]:
    return json.loads(first.kubectl("get", "pods", "-A", "-l", f"case in ({','.join(names)})", "-o", "json"))["items"]


def _submit(first, case: dict, wanted: int) -> list[str]:
    """The node of each pod that was scheduled."""
    name, spec = case["metadata"]["name"], case["spec"].get("template", case)["spec"]
    first.run("kubectl", "create", "-f", "-", "--validate=false", input=json.dumps(case))
    # The API refuses a pod whose own selector contradicts its RuntimeClass's.
    is_refused = spec.get("runtimeClassName") == "picky" and spec.get("nodeSelector") == {ZONE: "b"}
    if is_refused or "absent" in (spec.get("runtimeClassName"), spec.get("schedulerName")):
        time.sleep(1)
        return [each["spec"]["nodeName"] for each in _pods(first, [name]) if each["spec"].get("nodeName")]

    def is_judged(made: dict) -> bool:
        if made["spec"].get("nodeName"):  # and by its kubelet too
            return "containerStatuses" in made["status"] or made["status"]["phase"] == "Failed"
        return bool(made["status"].get("conditions"))

    pods = until(lambda: len(own := _pods(first, [name])) >= wanted and all(map(is_judged, own)) and own, f"{case}")
    return [
        each["spec"]["nodeName"]
        for each in pods
        if each["spec"].get("nodeName") and each["status"]["phase"] != "Failed"
    ]


def _compare(status: int, placement: dict, answers: dict, real: list[str]) -> str:
    verdicts = {each["node"]: each["pods"][0] for each in answers["items"]}
    if placement["doubts"]:
        return "depends" if status and len(real) <= placement["fit"] else "WRONG doubt"
    if (status == 0) != (len(real) == placement["wanted"]):
        return "WRONG verdict"
    if len(real) != placement["fit"]:
        return "WRONG count"
    if placement["wanted"] == 1 and not (
        verdicts[real[0]]["wouldRun"] if real else not any(each["wouldRun"] for each in verdicts.values())
    ):
        return "WRONG node"
    return "all fit" if status == 0 else "some fit" if real else "none fits"


def _remove(nodes, names) -> None:
    if not names:
        return
    first = nodes[0]
    for namespace in _NAMESPACES:
        first.kubectl("delete", "jobs", "-n", namespace, *names, "--ignore-not-found", "--wait=false")
    pods = {each["metadata"]["name"] for each in _pods(first, names)}
    first.kubectl("delete", "pods", "-A", "-l", f"case in ({','.join(names)})", "--wait=false")
    until(lambda: not _pods(first, names), "the pods to go")
    until(lambda: not any(held[0] in pods for node in nodes for held in node.held_devices()), "their devices")
