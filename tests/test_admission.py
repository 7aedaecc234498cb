"""The admission functions. The differential test ties them to real kubelets; these keep them there quickly."""

import random
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from itertools import combinations, product
from operator import and_

import pytest

from dpctl.admission.explain import cause_of
from dpctl.admission.masks import Effort
from dpctl.admission.merge import intersections
from dpctl.admission.pick import Choice, ids_of
from dpctl.admission.remedies import remedies
from dpctl.errors import LimitExceeded
from dpctl.model.fit import ChangePolicy, FinishPods, RequestLess
from tests.harness.stocks import GPU, NIC, decided, grants, refusal, rules, spec, stock

TWO_EACH = {GPU: [0, 0, 1, 1]}
REJECTED, UNEXPECTED = "TopologyAffinityError", "UnexpectedAdmissionError"


def outcome(pod, node, kubelet):
    decision = decided(pod, node, kubelet)
    return next(iter(decision.admitted.grants[-1])).numa if decision.admitted else decision.rejections[0].refusal.reason


def cause(pod, node, kubelet):
    return cause_of(decided(pod, node, kubelet).rejections[0], kubelet, several_containers=len(pod.containers) > 1)


@pytest.mark.parametrize(
    ("busy", "gpus", "cpus", "expected"),
    [
        ([], 2, 2, [(0,), (0,), (0,)]),
        (["gpu0", "gpu2"], 2, "500m", [(0, 1), REJECTED, REJECTED]),
        ([], 3, "500m", [(0, 1), (0, 1), REJECTED]),
        ([], 3, 2, [(0, 1), REJECTED, REJECTED]),
        ([], 3, 10, [(0, 1), (0, 1), REJECTED]),
        ([], 1, 8, [(1,), (1,), (1,)]),
        ([], 5, 1, [UNEXPECTED, REJECTED, REJECTED]),
    ],
)
def test_each_policy(busy, gpus, cpus, expected):
    node, pod = stock(TWO_EACH, held={"other": busy}), spec({GPU: gpus, "cpu": cpus})
    assert [outcome(pod, node, rules(p)) for p in ("best-effort", "restricted", "single-numa-node")] == expected


def test_up_to_1_23_preferred_hints_need_not_be_equal():
    assert outcome(spec({GPU: 3, "cpu": 2}), stock(TWO_EACH), rules("restricted", version="1.23.6")) == (0,)


def test_pod_scope_needs_one_node_for_all():
    pod, node = spec({GPU: 2}, {GPU: 1}), stock(TWO_EACH)
    assert [grant.numa for grant in grants(pod, node, rules())] == [(0,), (1,)]
    assert outcome(pod, node, rules(scope="pod")) == REJECTED


def test_an_init_container_is_reused_and_a_sidecar_is_not():
    node = stock({GPU: [0, 0]})
    assert outcome(spec({GPU: 2}, init=[{GPU: 2}]), node, rules("none")) is None
    with_sidecar = spec({GPU: 2}, sidecars=[{GPU: 1}])
    assert "Requested: 2, Available: 1" in refusal(with_sidecar, node, rules("none")).message
    assert outcome(with_sidecar, node, rules("none", version="1.28")) is None


def test_reusable_devices_pin_the_next_container():
    pod, node = spec({GPU: 2}, init=[{GPU: 1}]), stock({GPU: [0, 1, 1]})
    assert cause(pod, node, rules()).startswith(f"after the containers before it, container app0 needs 2 {GPU}")
    assert "must include node 0, where an init container was placed" in cause(pod, node, rules())


def test_an_empty_topology_is_fatal_only_before_1_26():
    pod, node = spec({GPU: 1}), stock({GPU: [(), ()]})
    assert [outcome(pod, node, rules(version=version)) for version in ("1.25.3", "1.26")] == [REJECTED, None]
    assert outcome(pod, stock({GPU: [None]}), rules(version="1.25.3")) is None


def test_a_limit_of_zero_takes_part():
    node = stock(TWO_EACH)
    assert outcome(spec({"cpu": 10}), node, rules("restricted")) == (0, 1)
    assert outcome(spec({"cpu": 10, GPU: 0}), node, rules("restricted")) == REJECTED


def test_depends_only_where_a_pick_decides():
    node = stock({GPU: [0, 0, 1, 1, 1], NIC: [1]})
    assert decided(spec({GPU: 4}, {GPU: 1, NIC: 1}), node, rules("restricted")).verdict == "depends"
    either = decided(spec({GPU: 4}, {GPU: 1}), node, rules("restricted"))
    assert either.verdict == "admit" and {grant.numa for grant in either.admitted.grants[1]} == {(0,), (1,)}


def test_what_is_left_after_an_arbitrary_pick_is_arbitrary_too():
    first, second = grants(spec({GPU: 1}, {GPU: 1}), stock({GPU: [0, 0]}), rules())
    assert [grant.devices[0].chosen_by for grant in (first, second)] == ["arbitrary", "arbitrary"]
    assert grants(spec({GPU: 2}), stock({GPU: [0, 0]}), rules())[0].devices[0].chosen_by == "only-choice"


def test_a_plugin_may_prefer_what_the_kubelet_would_take_last():
    pod, kubelet = spec({GPU: 3, "cpu": 2}, {GPU: 1, "cpu": 1}), rules("restricted", version="1.23.6")
    node = stock({GPU: [0, 0, 1, None]})
    assert decided(pod, node, kubelet).verdict == "reject"
    preferring = replace(node, devices={GPU: replace(node.devices[GPU], has_preference=True)})
    assert decided(pod, preferring, kubelet).verdict == "depends"


def test_the_closest_nodes_win_a_tie_if_asked():
    pod, node = spec({GPU: 2}), stock({GPU: [1, 2, 3]}, numa=4)
    assert outcome(pod, node, rules("restricted")) == (1, 2)
    assert outcome(pod, node, rules("restricted", prefers_closest_nodes=True)) == (2, 3)


@pytest.mark.parametrize(
    ("options", "count", "cpus"),
    [
        ((), 3, (1, 8, 9)),
        (("full-pcpus-only",), 4, (1, 2, 9, 10)),
        (("distribute-cpus-across-cores",), 3, (1, 2, 3)),
        (("distribute-cpus-across-numa",), 10, (1, 2, 4, 5, 6, 8, 9, 10, 12, 13)),
    ],
)
def test_cpu_options_change_the_pick(options, count, cpus):
    assert grants(spec({"cpu": count}), stock(), rules("none", options=options))[0].cpus == cpus


@pytest.mark.parametrize(
    ("version", "count", "busy", "words"),
    [
        ("1.34.3", 3, (), "requested 3 cpus not multiple cpus per core = 2"),
        ("1.34.3", 2, set(range(16)) - {8}, "available physical CPUs = 0, requested CPUs = 2"),
        ("1.29.4", 2, set(range(16)) - {8}, "requested 2 cpus not multiple cpus per core = 2"),
        ("1.23.6", 2, set(range(16)) - {8}, "not enough cpus available to satisfy request, which"),
    ],
)
def test_whole_cores(version, count, busy, words):
    kubelet = rules("none", version=version, options=("full-pcpus-only",))
    assert words in refusal(spec({"cpu": count}), stock(busy_cpus=busy), kubelet).message


def test_memory_serves_alone_or_in_a_group_never_both():
    kubelet, small, large = rules("none", memory="Static"), {"cpu": 1}, {"cpu": 1, "memory": "20Gi"}
    assert grants(spec(large), stock(), kubelet)[0].memory_numa == (0, 1)
    assert [grant.memory_numa for grant in grants(spec(large, small), stock(), kubelet)] == [(0, 1), (0, 1)]
    assert "no NUMA nodes with enough memory" in refusal(spec(small, large), stock(), kubelet).message
    assert "node 0 can serve only alone" in cause(spec(small, large), stock(), kubelet)


def test_a_pod_that_is_not_guaranteed_is_not_pinned():
    (first, _) = grants(spec({"cpu": 2}, {GPU: 1}), stock(TWO_EACH), rules(memory="Static"))
    assert (first.numa, first.cpus, first.memory_numa) == (None, (), ())


@pytest.mark.parametrize(
    ("limits", "policy", "words"),
    [
        ({GPU: 3}, "single-numa-node", f"the pod needs 3 {GPU} on one NUMA node; node 0 has 2 free, node 1 has 2"),
        ({GPU: 5}, "none", f"the pod needs 5 {GPU}; the node has 4 free"),
        ({GPU: 3, "cpu": 2}, "restricted", f"needs 2 NUMA nodes for 3 {GPU} but only 1 for 2 exclusive CPUs"),
        ({NIC: 1, "cpu": 8}, "single-numa-node", f"1 {NIC} only on node 0, 8 exclusive CPUs only on node 1"),
        ({"example.com/odd": 1}, "restricted", "too few of those devices name a node of this machine"),
    ],
)
def test_causes(limits, policy, words):
    assert words in cause(spec(limits), stock({**TWO_EACH, NIC: [0], "example.com/odd": [-1, 7]}), rules(policy))


def test_intersections_equal_those_of_every_combination():
    rng = random.Random(1)
    for _ in range(400):
        top = 1 << rng.randint(1, 5)
        lists = [rng.sample(range(1, top), rng.randint(1, min(top - 1, 6))) for _ in range(rng.randint(1, 4))]
        assert set(intersections(lists, Effort())) == {reduce(and_, masks) for masks in product(*lists)} - {0}


def test_picks_are_every_split_among_the_lots():
    rng = random.Random(2)
    for _ in range(200):
        lots = {(node,): tuple(f"{node}-{n}" for n in range(rng.randint(1, 3))) for node in range(rng.randint(1, 4))}
        size = rng.randint(1, len(ids_of(lots)))
        found = [tuple(sorted(id_[0] for id_ in ids_of(pick))) for pick in Choice(size, {}, (lots,)).picks()]
        assert sorted(found) == sorted({tuple(id_[0] for id_ in ids) for ids in combinations(ids_of(lots), size)})


def test_remedies_work_and_are_the_best():
    rng, seen = random.Random(3), set()
    for _ in range(150):
        places = [rng.randrange(3) for _ in range(9)]
        held = {f"pod{n}": [] for n in range(5)}
        for index in rng.sample(range(9), 7):
            held[rng.choice(list(held))].append(f"gpu{index}")
        node, kubelet = stock({GPU: places}, numa=3, held=held), rules(rng.choice(("restricted", "single-numa-node")))
        count, cpus = rng.randint(2, 5), rng.choice((2, 10))
        pod = spec({GPU: count, "cpu": cpus})
        if (decision := decided(pod, node, kubelet)).verdict == "admit":
            continue
        found, complete = remedies(pod, node, kubelet, {}, decision)
        subsets = (gone for size in range(6) for gone in combinations(node.tenants, size))
        fewest = next((gone for gone in subsets if decided(pod, node.without(gone), kubelet).admitted), None)
        finish = [remedy for remedy in found if isinstance(remedy, FinishPods)]
        assert complete and [(len(r.pods), r.fewest) for r in finish] == ([(len(fewest), True)] if fewest else [])
        for remedy in found:
            seen.add(type(remedy))
            if isinstance(remedy, FinishPods):
                assert decided(pod, node.without(t for t in node.tenants if t.pod in remedy.pods), kubelet).admitted
            elif isinstance(remedy, ChangePolicy):
                assert decided(pod, node, kubelet.under(remedy.policy, remedy.scope)).admitted
            else:
                limits = {GPU: count, "cpu": cpus, **remedy.limits}
                assert decided(spec(limits), node, kubelet).admitted
                for name in remedy.limits:
                    larger = range(limits[name] + 1, {GPU: count, "cpu": cpus}[name] + 1)
                    assert not any(decided(spec({**limits, name: n}), node, kubelet).admitted for n in larger)
    assert seen == {FinishPods, RequestLess, ChangePolicy}


def test_the_largest_of_thousands_is_exact():
    node, pod = stock({GPU: [0] * 5003 + [1] * 4000}), spec({GPU: 8000})
    assert RequestLess({GPU: 5003}) in remedies(pod, node, rules(), {}, decided(pod, node, rules()))[0]


def test_34_nodes_are_answered_where_narrow_sets_decide_and_else_refused():
    node = stock({GPU: list(range(34))}, numa=34, cores=1, held={"other": ["gpu0"]})
    small = spec({GPU: 1, "cpu": 2})
    for policy in ("best-effort", "restricted", "single-numa-node"):
        assert outcome(small, node, rules(policy, memory="Static")) == (1,)
    assert outcome(spec({GPU: 9}), node, rules()) == REJECTED
    assert outcome(spec({GPU: 9, "cpu": 30}), node, rules("none", memory="Static")) is None
    for pod in (spec({GPU: 17}), spec({GPU: 2, "cpu": 1})):
        with pytest.raises(LimitExceeded, match=r"limit of 300,000 steps, to try every set .*34 NUMA nodes"):
            decided(pod, node, rules("best-effort"))


def test_the_general_fit_rejects_only_what_can_never_fit():
    node = replace(stock(), allocatable={"cpu": 15000, "memory": 30 << 30})
    pod = spec({"cpu": "14500m"})
    assert decided(pod, node, rules()).verdict == "admit"
    found = refusal(replace(pod, overhead={"cpu": Fraction(1)}), node, rules())
    assert (found.reason, found.message) == (
        "OutOfcpu",
        "Node didn't have enough resource: cpu, requested: 15500, used: 0, capacity: 15000",
    )


def test_freeing_some_pods_can_help_where_freeing_all_does_not():
    node = stock({GPU: [0, 0, 0, 1, 1, 1, 1]}, held={"a": ["gpu0", "gpu1"], "b": ["gpu3"]})
    pod = spec({GPU: 4}, init=[{GPU: 2}])
    found, _ = remedies(pod, node, rules(), {}, decided(pod, node, rules()))
    assert [holder.pod for holder in found[0].pods] == ["b"]


def test_nodes_that_have_nothing_do_not_change_a_merge(monkeypatch):
    rng, cases = random.Random(4), []
    for _ in range(150):
        hosts = rng.sample(range(7), 2)
        node = stock({name: rng.choices(hosts, k=3) for name in (GPU, NIC)}, numa=7, held={"a": ["gpu0", "nic1"]})
        cases.append(
            (spec({GPU: rng.randint(1, 2), NIC: 2}), node, rules("best-effort", version=rng.choice(("1.23", "1.34"))))
        )
    quick = [outcome(*case) for case in cases]
    monkeypatch.setattr("dpctl.admission.merge._telling_nodes", lambda _, machine: machine)
    assert quick == [outcome(*case) for case in cases]


def test_34_nodes_with_devices_on_two():
    node = stock({GPU: [0, 0, 1, 1]}, numa=34, cores=1, held={"other": ["gpu0", "gpu2"]})
    assert outcome(spec({GPU: 2}), node, rules("best-effort")) == (0, 1)


def test_large_lots_count_towards_the_limit():
    node = stock({GPU: [0, 1] * 16_000})
    with pytest.raises(LimitExceeded, match="every pick of devices"):
        decided(spec({GPU: 20_000}, init=[{GPU: 20_000}]), node, rules("restricted"))
