"""The scheduler's rules and the counting of pods, on values. tests/differential has a real scheduler's word on them."""

import json
from dataclasses import replace

import pytest

from dpctl import Settings, Verdict, read_pods
from dpctl.capture import Reading
from dpctl.fit.placement import place
from dpctl.fit.predictor import Predictor
from dpctl.fit.room import Room, Why
from dpctl.model.api import ApiKind, ApiObjects, WholeCluster
from dpctl.model.kubelet import Version
from dpctl.node.join import join
from dpctl.subjects.api.requests import node_object, with_node_object
from dpctl.subjects.api.sources import API_OBJECTS, WHOLE_CLUSTER
from dpctl.text.api_objects import trimmed
from tests.harness.claims import (
    DRIVER,
    api_class,
    api_node,
    api_object,
    api_objects,
    api_pod,
    api_slice,
    node_with_drivers,
)
from tests.harness.dra import claim, request, with_claims
from tests.harness.running import Dpctl

GPU, ZONE = "example.com/gpu", "zone"
TEMPLATE = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "main", "image": "x"}]}}


def pods_of(*objects):
    return read_pods(json.dumps({"kind": "List", "items": objects}).encode())


def wanting(limits, **spec) -> dict:
    return {
        "kind": "Pod",
        "metadata": {"name": "new", "labels": {"app": "a"}},
        "spec": api_pod("", limits, **spec)["spec"],
    }


def whole(**kinds) -> WholeCluster:
    return WholeCluster(
        ApiObjects({kind: tuple(trimmed(kind, each) for each in kinds.get(kind, ())) for kind in ApiKind})
    )


def judged(manifest, objects, cluster=None, node=None):
    api = api_objects(objects)
    readings = {API_OBJECTS: Reading(api), WHOLE_CLUSTER: Reading(cluster or whole())}
    capture = (node or node_with_drivers()).capture().with_readings(readings)
    capture = with_node_object(capture, node_object(api.of(ApiKind.NODES)[0]))
    predictor, [pod] = Predictor(capture, join(capture), Settings(api=True)), pods_of(*manifest)
    return predictor.explain(pod, predictor.decide(pod))


@pytest.mark.parametrize(
    ("kind", "spec", "counts"),
    [
        ("Job", {"parallelism": 16, "completions": 4, "template": TEMPLATE}, [4]),
        (
            "JobSet",
            {
                "replicatedJobs": [
                    {"name": "a", "replicas": 2, "template": {"spec": {"parallelism": 3, "template": TEMPLATE}}}
                ]
            },
            [6],
        ),
        (
            "RayCluster",
            {
                "headGroupSpec": {"template": TEMPLATE},
                "workerGroupSpecs": [{"replicas": 2, "numOfHosts": 4, "template": TEMPLATE}],
            },
            [1, 8],
        ),
        ("LeaderWorkerSet", {"replicas": 2, "leaderWorkerTemplate": {"size": 4, "workerTemplate": TEMPLATE}}, [8]),
        (
            "LeaderWorkerSet",
            {
                "replicas": 2,
                "leaderWorkerTemplate": {"size": 4, "leaderTemplate": TEMPLATE, "workerTemplate": TEMPLATE},
            },
            [2, 6],
        ),
        ("Job", {"minAvailable": 3, "tasks": [{"name": "a", "replicas": 5, "template": TEMPLATE}]}, [5]),
    ],
)
def test_how_many_run_at_once(kind, spec, counts):
    assert [each.replicas for each in pods_of({"kind": kind, "metadata": {"name": "j"}, "spec": spec})] == counts


def test_the_demos_fleet_counts_and_gates_on_all_the_pods():
    ask = ["fit", "--demo", "--request", "gpu=1", "--replicas"]
    assert "8 of 9 pods would fit" in Dpctl()(*ask, 9, "--all-nodes", exits=1).stdout
    [placement] = Dpctl().json(*ask, 8, "--all-nodes")["placements"]
    assert placement["pods"][0]["nodes"] == {"gpu1": 3, "gpu2": 3, "gpu3": 2}
    [alone] = Dpctl().json(*ask, 4, exits=1)["pods"]
    assert (alone["verdict"], alone["copies"]) == ("admit", 3)


def test_a_lower_pod_is_named_as_the_price():
    others = [api_pod("low", {"cpu": "4"}, priority=1), api_pod("lower", {"cpu": "3"}, priority=0)]
    classes = whole(priorityclasses=[{"metadata": {"name": "high"}, "value": 9}])
    fit = judged([wanting({"cpu": "4"}, priorityClassName="high")], [api_node(), *others], classes)
    assert (fit.verdict, [each.pod for each in fit.preempts]) == (Verdict.DEPENDS, ["lower"])
    never = wanting({"cpu": "4"}, priorityClassName="high", preemptionPolicy="Never")
    assert judged([never], [api_node(), *others], classes).verdict is Verdict.REJECT
    assert (
        "no PriorityClass typo" in judged([wanting({}, priorityClassName="typo")], [api_node()], classes).obstacles[0]
    )


def test_a_resize_that_can_never_be_met_does_not_count():
    status = {"phase": "Running", "containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "1"}}]}
    for reason, would_run in (("Infeasible", True), ("Deferred", False)):
        pending = {"conditions": [{"type": "PodResizePending", "reason": reason}]}
        neighbour = api_pod("big", {"cpu": "7"}, status=status | pending)
        assert judged([wanting({"cpu": "2"})], [api_node(), neighbour]).would_run is would_run


@pytest.mark.parametrize(
    "spec",
    [
        {"schedulerName": "volcano"},
        {"volumes": [{"name": "a", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]},
        {"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "late"}}]},
        {"securityContext": {"sysctls": [{"name": "net.core.somaxconn"}]}},
    ],
)
def test_what_cannot_be_judged_is_never_admitted(spec):
    cluster = whole(
        persistentvolumeclaims=[
            {"metadata": {"name": "late", "namespace": "default"}, "spec": {"storageClassName": "ssd"}}
        ],
        storageclasses=[{"metadata": {"name": "ssd"}, "volumeBindingMode": "WaitForFirstConsumer"}],
    )
    assert judged([wanting({}, **spec)], [api_node()], cluster).verdict is Verdict.DEPENDS


def test_rules_between_pods_depend_where_the_cluster_is_unknown():
    term = {"labelSelector": {"matchLabels": {"app": "a"}}, "topologyKey": ZONE}
    pod = wanting({}, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    assert judged([pod], [api_node()], WholeCluster()).verdict is Verdict.DEPENDS
    assert judged([pod], [api_node()]).would_run


def test_from_1_35_a_pool_is_whole_with_its_slices_for_other_nodes():
    own, other = (api_slice([{"name": name}], name=name, slices=2) for name in ("a", "b"))
    other["spec"]["nodeName"] = "node2"
    manifest = [claim("all", request("gpu", DRIVER, allocationMode="All")), with_claims(wanting({}), "all")]
    later = node_with_drivers(DRIVER)
    later.version = Version(1, 35, 0)
    fit = judged(manifest, [api_node(), api_class(), own], whole(resourceslices=[own, other]), later)
    assert fit.would_run and fit.claims[0].devices == (f"{DRIVER}/node1/a",)


def test_a_driver_that_the_kubelet_never_calls_need_not_run():
    manifest = [claim("one", request("gpu", DRIVER)), with_claims(wanting({}), "one")]
    skipping = api_slice([{"name": "a"}], skipNodeOperations=["*"])
    assert judged(manifest, [api_node(), api_class(), skipping]).would_run
    taking = api_slice([{"name": "a", "nodeAllocatableResources": {"cpu": {}}}], skipNodeOperations=["*"])
    assert judged(manifest, [api_node(), api_class(), taking]).verdict is Verdict.DEPENDS


def test_claims_are_subtracted_too():
    api = api_objects([api_node(), api_class(), api_slice([{"name": f"gpu-{n}"} for n in range(5)])])
    template = api_object("ResourceClaimTemplate", "two", {"spec": claim("", request("gpu", DRIVER, count=2))["spec"]})
    [pod] = pods_of(template, wanting({}, resourceClaims=[{"name": "a", "resourceClaimTemplateName": "two"}]))
    room = Room.by_the_api(node_object(api.of(ApiKind.NODES)[0]), api)
    placement = place([replace(pod, replicas=3)], [room], whole())
    assert (placement.fitting, placement.reasons["node1"].why) == (2, Why.FRAGMENTED)
