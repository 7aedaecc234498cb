"""Seeded random machines, kubelet configurations, plugins and pods."""

import random
from dataclasses import dataclass

from tests.harness.real_node import container, pod

POLICIES = ("none", "best-effort", "restricted", "single-numa-node")
# Each CPU option, with the release from which it is modelled.
CPU_OPTIONS = {
    "full-pcpus-only": 23,
    "distribute-cpus-across-numa": 23,
    "align-by-socket": 25,
    "distribute-cpus-across-cores": 31,
    "strict-cpu-reservation": 32,
    "prefer-align-cpus-by-uncorecache": 34,
}
# The kubelet refuses to start with one of these pairs.
CLASHES = [
    {"distribute-cpus-across-cores", "full-pcpus-only"},
    {"distribute-cpus-across-cores", "distribute-cpus-across-numa"},
    {"prefer-align-cpus-by-uncorecache", "distribute-cpus-across-cores"},
    {"prefer-align-cpus-by-uncorecache", "distribute-cpus-across-numa"},
]


@dataclass
class Setup:
    machine: dict
    config: dict
    # Resource name: (devices, whether the plugin has a preference).
    plugins: dict
    minor: int


def random_setup(rng: random.Random, minor: int) -> Setup:
    numa = rng.choice((1, 2, 2, 2, 3, 4, 4, 4, 6, 8))
    cores = rng.choice((4, 6, 8) if numa <= 4 else (2, 4))
    machine = {
        "numa": numa,
        "cores": cores,
        "threads": rng.choice((1, 2, 2)),
        "gib": rng.choice((8, 16)),
        "per_socket": rng.choice([n for n in (1, 2, 4) if numa % n == 0]),
        "per_cache": rng.choice((None, 2, cores // 2, cores)),
        "huge_pages": [rng.choice((0, 256, 512)) for _ in range(numa)] if rng.random() < 0.5 else 0,
    }
    config = {
        "topologyManagerPolicy": rng.choice(POLICIES + POLICIES[1:]),
        "topologyManagerScope": rng.choice(("container", "container", "pod")),
        "kubeReserved": {"memory": "1Gi"},
        "featureGates": {},
    }
    if minor >= 28 and config["topologyManagerPolicy"] != "none" and rng.random() < 0.3:
        config["topologyManagerPolicyOptions"] = {"prefer-closest-numa-nodes": "true"}
    if rng.random() < 0.8:
        _pin_cpus(rng, config, machine, minor)
    if rng.random() < 0.6:
        config["memoryManagerPolicy"] = "Static"
        config["reservedMemory"] = [{"numaNode": rng.randrange(numa), "limits": {"memory": "1Gi"}}]
    names = rng.sample(("gpu", "nic", "fpga"), rng.randint(1, 3))
    plugins = {f"example.com/{name}": (_devices(rng, name, numa, minor), rng.random() < 0.4) for name in names}
    return Setup(machine, config, plugins, minor)


def _pin_cpus(rng, config, machine, minor):
    config["cpuManagerPolicy"] = "static"
    if rng.random() < 0.5:
        total = machine["numa"] * machine["cores"] * machine["threads"]
        config["reservedSystemCPUs"] = ",".join(map(str, sorted(rng.sample(range(total), rng.randint(1, 2)))))
    else:
        config["kubeReserved"]["cpu"] = rng.choice(("500m", "1", "1500m"))
    options = set()
    for option, first in rng.sample(list(CPU_OPTIONS.items()), len(CPU_OPTIONS)):
        clash = any(pair <= options | {option} for pair in CLASHES)
        clash |= option == "align-by-socket" and config["topologyManagerPolicy"] == "single-numa-node"
        if minor >= first and not clash and rng.random() < 0.22:
            options.add(option)
    if options:
        config["cpuManagerPolicyOptions"] = dict.fromkeys(sorted(options), "true")
        config["featureGates"]["CPUManagerPolicyAlphaOptions"] = True


def _devices(rng, name, numa, minor):
    shape = rng.choice(("even", "even", "even", "uneven", "uneven", "spanning", "mixed", "none", "empty"))
    if shape == "even":
        places = [[node] for node in range(numa)] * rng.randint(1, 4)
    elif shape in ("none", "empty"):
        places = [None if shape == "none" else []] * rng.randint(2, 6)
    else:
        places = [[rng.randrange(numa)] for _ in range(rng.randint(2, 3 * numa + 1))]
        for index in rng.sample(range(len(places)), 2):
            if shape == "spanning":
                places[index] = sorted(rng.sample(range(numa), min(numa, 2)))
            elif shape == "mixed":
                places[index] = rng.choice((None, []))
    return {f"{name}{index}": nodes for index, nodes in enumerate(places)}


def random_pod(rng: random.Random, name: str, setup: Setup) -> dict:
    machine = setup.machine
    resources = [resource for resource in setup.plugins if rng.random() < 0.6]
    guaranteed, huge = rng.random() < 0.75, bool(machine["huge_pages"]) and rng.random() < 0.35
    if setup.config["topologyManagerPolicy"] in ("best-effort", "restricted"):
        # The kubelet tries every combination of hints, and stalls on many.
        most = {8: 3 if rng.random() < 0.1 else 2, 6: 3, 4: 5}.get(machine["numa"], 9)
        pinned = ("cpuManagerPolicy" in setup.config) + ("memoryManagerPolicy" in setup.config) * (1 + huge)
        if pinned > most:
            huge, pinned = False, pinned - 1
        resources = resources[: most - pinned * guaranteed]

    def amount(per_node):
        """Mostly a part of one node, at times more than one node has."""
        return rng.randint(1, max(1, round(per_node * rng.choice((0.15, 0.3, 0.3, 0.6, 1, 1.6)))))

    def one(own_name, **more):
        limits = {}
        for resource in resources:
            if rng.random() < 0.75:
                per_node = len(setup.plugins[resource][0]) / machine["numa"]
                limits[resource] = 0 if rng.random() < 0.03 else amount(per_node * 1.3)
        if guaranteed:
            cpus = amount(machine["cores"] * machine["threads"])
            limits["cpu"] = rng.choice((cpus, cpus, cpus + cpus % 2, cpus + cpus % 2, f"{cpus}000m", "250m"))
            limits["memory"] = f"{amount(machine['gib'] * 4) * 256}Mi"
            if huge and rng.random() < 0.8:
                limits["hugepages-2Mi"] = f"{amount(8) * 128}Mi"
        elif rng.random() < 0.5:
            limits["cpu"] = 1
        return container(own_name, limits, **more)

    init = [
        one(f"init{index}", **({"restartPolicy": "Always"} if setup.minor >= 29 and rng.random() < 0.4 else {}))
        for index in range(rng.choice((0, 0, 0, 0, 1, 1, 2)))
    ]
    manifest = pod(name, *(one(f"app{index}") for index in range(rng.choice((1, 1, 1, 2, 2, 3)))), init=init)
    if setup.minor >= 34 and guaranteed and not huge and rng.random() < 0.03:
        parts = [
            each["resources"]["limits"]
            for each in manifest["spec"].get("initContainers", []) + manifest["spec"]["containers"]
        ]
        manifest["spec"]["resources"] = {"limits": {"memory": f"{sum(int(part['memory'][:-2]) for part in parts)}Mi"}}
    return manifest
