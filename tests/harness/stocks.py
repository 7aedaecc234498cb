"""Nodes and pods as plain values, for the admission functions."""

import json
from dataclasses import replace

from dpctl.admission.cpu_pick import CpuLayout
from dpctl.admission.cpus import CpuPool
from dpctl.admission.decide import decide
from dpctl.admission.devices import DevicePool
from dpctl.admission.masks import Effort
from dpctl.admission.memory import MemoryPool
from dpctl.admission.pick import lots_of
from dpctl.admission.rules import Rules
from dpctl.admission.stock import Stock, Tenant
from dpctl.checkpoint.memory_ledger import idle_machine
from dpctl.model.devices import Device, Health, Holder
from dpctl.model.kubelet import KubeletConfig, Version
from dpctl.model.machine import Cpu, HugePages, Machine, NumaNode
from dpctl.workload.pods import read_pods
from tests.harness.real_node import container, pod

GPU, NIC = "example.com/gpu", "example.com/nic"


def stock(devices=None, *, numa=2, cores=4, threads=2, per_socket=1, reserved=(0,), busy_cpus=(), held=None, gib=16):
    """`devices` gives each resource's nodes, one entry a device, named as gpu0; `held` maps pods to such names.

    The CPUs are numbered as `write_machine` does.
    """
    held, total = held or {}, numa * cores
    cpus = tuple(
        Cpu(n, n % total, n % total // cores // per_socket, n % total // cores, n % total // cores // per_socket)
        for n in range(total * threads)
    )
    listed = {
        name: [
            Device(name, f"{name.partition('/')[2]}{index}", Health.HEALTHY, (at,) if type(at) is int else at, ())
            for index, at in enumerate(places)
        ]
        for name, places in (devices or {}).items()
    }
    taken = {id_ for ids in held.values() for id_ in ids}
    pages = (HugePages("hugepages-2Mi", 1 << 30, 1 << 30),)
    machine = Machine(tuple(NumaNode(n, (), gib + 1 << 30, None, pages, ()) for n in range(numa)))
    return Stock(
        (1 << numa) - 1,
        {a: {b: 10 if a == b else 12 if a // 2 == b // 2 else 32 for b in range(numa)} for a in range(numa)},
        {
            name: replace(DevicePool.of(name, own), free=lots_of(d for d in own if d.id not in taken))
            for name, own in listed.items()
        },
        CpuPool(CpuLayout(cpus), frozenset(reserved), frozenset(range(len(cpus))) - {*reserved, *busy_cpus}),
        MemoryPool(idle_machine(machine, ())),
        tenants=tuple(
            Tenant(
                Holder("default", name, None, ""),
                {r: lots_of(d for d in own if d.id in ids) for r, own in listed.items()},
            )
            for name, ids in held.items()
        ),
    )


def rules(policy="single-numa-node", scope="container", version="1.34.3", options=(), memory="None", **more):
    return Rules(Version.find(version), KubeletConfig(policy, scope, "static", memory, cpu_options=options, **more))


def spec(*apps, init=(), sidecars=()):
    """Each container as its limits. One with CPUs gets memory too, and so is Guaranteed."""

    def one(name, limits, **more):
        return container(name, {**({"memory": "1Gi"} if "cpu" in limits else {}), **limits}, **more)

    first = [one(f"side{n}", limits, restartPolicy="Always") for n, limits in enumerate(sidecars)]
    first += [one(f"init{n}", limits) for n, limits in enumerate(init)]
    manifest = pod("p", *(one(f"app{n}", limits) for n, limits in enumerate(apps)), init=first)
    return read_pods(json.dumps(manifest).encode())[0]


def decided(pod_spec, node, kubelet):
    return decide(pod_spec, node, kubelet, {}, Effort())


def grants(pod_spec, node, kubelet):
    """Of a pod that has one way to be admitted."""
    decision = decided(pod_spec, node, kubelet)
    assert decision.verdict == "admit", decision.rejections[0].refusal
    return [only for (only,) in decision.admitted.grants]


def refusal(pod_spec, node, kubelet):
    decision = decided(pod_spec, node, kubelet)
    assert decision.verdict == "reject"
    return decision.rejections[0].refusal
