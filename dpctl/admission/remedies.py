"""What would get a pod admitted. Every remedy is found by deciding again, so none is a guess."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from dpctl.admission.decide import Decision, decide
from dpctl.admission.devices import Answers, Unanswered
from dpctl.admission.general import POD_SLOTS, general_requests, shortages
from dpctl.admission.masks import MAX_STEPS, Effort, nodes_of
from dpctl.admission.rules import Rules
from dpctl.admission.stall import stall_cause
from dpctl.admission.stock import Stock, Tenant
from dpctl.errors import LimitExceeded
from dpctl.model.fit import ChangePolicy, FinishPods, Remedy, RequestLess, Verdict
from dpctl.model.kubelet import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES
from dpctl.model.podspec import PodSpec, Quantities, is_memory
from dpctl.model.quantity import parse_quantity

# What one decision costs before it has tried any mask.
_STEPS_PER_DECISION = 100
# Amounts are tried one by one up to this many, and beyond it in as many strides.
_MOST_AMOUNTS = 128

_Admits = Callable[[PodSpec, Stock, Rules], bool]


def remedies(
    pod: PodSpec, stock: Stock, rules: Rules, answers: Answers, decision: Decision
) -> tuple[list[Remedy], bool]:
    """Those found, and whether every search ran to its end.

    No plugin is asked again, so a remedy holds for any preference, and a plugin that failed to give one fails always.
    """
    failing = {question.resource for question, answer in answers.items() if isinstance(answer, str)}
    stock = replace(stock, devices={name: replace(pool, asked=name in failing) for name, pool in stock.devices.items()})
    refusals = [*(rejection.refusal for rejection in decision.rejections), *shortages(pod, stock)]
    wanted = {name for demand in decision.demands for name in demand.amounts}
    wanted |= {refusal.resource for refusal in refusals if refusal and refusal.resource}
    found, complete = list[Remedy](), True
    # A pod that is not rejected needs a remedy only for a stall, and more room does not end one.
    searches = [_finish_pods, _request_less, _change_policy] if decision.rejections else [_change_policy]
    for search in searches:
        try:
            found += search(pod, stock, rules, wanted, _tester())
        except LimitExceeded:
            complete = False
    return found, complete


def pods_in_the_way(pod: PodSpec, stock: Stock, rules: Rules) -> FinishPods | None:
    """The fewest whose end would get it admitted, as far as they can be found within the limit."""
    with contextlib.suppress(LimitExceeded):
        for remedy in _finish_pods(pod, stock, rules, {*general_requests(pod), POD_SLOTS}, _tester()):
            assert isinstance(remedy, FinishPods)
            return remedy
    return None


def applied(remedy: Remedy, pod: PodSpec, stock: Stock, rules: Rules) -> tuple[PodSpec, Stock, Rules]:
    if isinstance(remedy, FinishPods):
        return pod, stock.without(tenant for tenant in stock.tenants if tenant.pod in remedy.pods), rules
    if isinstance(remedy, RequestLess):
        return _capped(pod, remedy.limits), stock, rules
    return pod, stock, rules.under(remedy.policy, remedy.scope)


def _tester() -> _Admits:
    effort = Effort(MAX_STEPS // 3)

    def admits(pod: PodSpec, stock: Stock, rules: Rules) -> bool:
        effort.spend(_STEPS_PER_DECISION, "remedies")
        try:
            decision = decide(pod, stock, rules, {}, effort)
        except Unanswered:
            return False
        return decision.verdict is Verdict.ADMIT and not stall_cause(decision, stock, rules, effort)

    return admits


def _finish_pods(pod: PodSpec, stock: Stock, rules: Rules, wanted: set[str], admits: _Admits) -> Iterator[Remedy]:
    short = {each.resource for each in shortages(pod, stock)} if stock.requests_known else set()
    shares = [(tenant, share) for tenant in stock.tenants if (share := _share(tenant, stock, wanted, short))]
    totals = sum((Counter({name: size}) for _, share in shares for (name, _), size in share.items()), Counter[str]())
    shares.sort(key=lambda pair: -sum(size / totals[name] for (name, _), size in pair[1].items()))

    def helps(leaving: Sequence[Tenant]) -> bool:
        return admits(pod, stock.without(leaving), rules)

    best = [tenant for tenant, _ in shares] if shares and helps([tenant for tenant, _ in shares]) else None
    # An earlier container takes the first place that fits, so with several, more room can also mean a worse start.
    if best is None and (
        len(pod.containers) == 1 or not admits(pod, stock.without(stock.tenants), rules.under("none", None))
    ):
        return
    alike: dict[Hashable, list[Tenant]] = {}
    for tenant, share in shares:
        alike.setdefault(frozenset(share.items()), []).append(tenant)
    try:
        # Clearing one node at a time gives a small set quickly, in case the full search is cut short.
        for node in (None, *nodes_of(stock.machine)):
            local = [tenant for tenant, share in shares if node is None or any(node in at for _, at in share)]
            if (best is None or len(best) > 1) and (enough := _pruned(local, helps)):
                best = min(best or enough, enough, key=len)
        sizes = range(1, len(best or shares))
        best = next(filter(helps, (each for size in sizes for each in _selections(list(alike.values()), size))), best)
        fewest = True
    except LimitExceeded:
        if best is None:
            raise
        fewest = False
    if best:
        yield FinishPods(tuple(tenant.pod for tenant in stock.tenants if any(tenant is each for each in best)), fewest)


def _share(
    tenant: Tenant, stock: Stock, wanted: set[str], short: set[str | None]
) -> dict[tuple[str, tuple[int, ...]], int]:
    """How much it holds of what is wanted, by resource and nodes, and requests of what the general fit finds short."""
    share = {(name, numa or ()): len(ids) for name, lots in tenant.devices.items() for numa, ids in lots.items()}
    share |= {("cpu", (node,)): size for node, size in stock.cpus.by_node(tenant.cpus).items()} if stock.cpus else {}
    for block in (block for entry in tenant.memory for block in entry.blocks):
        share[block.type, block.numa] = share.get((block.type, block.numa), 0) + block.size
    share |= {(name, ()): amount for name, amount in tenant.requests.items() if name in short}
    return {key: size for key, size in share.items() if key[0] in wanted and size}


def _pruned(tenants: Sequence[Tenant], helps: Callable[[Sequence[Tenant]], bool]) -> list[Tenant] | None:
    """The largest few that are enough, less any that then prove needless."""
    if not tenants or not helps(tenants):
        return None
    needed = list(tenants[: _first(range(1, len(tenants) + 1), lambda count: helps(tenants[:count]))])
    for tenant in needed[:-1][::-1]:
        if helps(fewer := [other for other in needed if other is not tenant]):
            needed = fewer
    return needed


def _selections(groups: Sequence[Sequence[Tenant]], size: int) -> Iterator[list[Tenant]]:
    """Pods that hold alike are interchangeable, so only their number is varied."""
    for index, group in enumerate(groups):
        for count in range(min(size, len(group)), 0, -1):
            rests = _selections(groups[index + 1 :], size - count) if count < size else [[]]
            yield from ([*group[:count], *rest] for rest in rests)
        if sum(map(len, groups[index + 1 :])) < size:
            return


def _request_less(pod: PodSpec, stock: Stock, rules: Rules, wanted: set[str], admits: _Admits) -> Iterator[Remedy]:
    names = dict.fromkeys([*pod.resource_names, *pod.own_requests])
    amounts = {name: below for name in names if name in wanted and (below := _lesser(pod, name, stock, rules))}

    def largest(name: str, others: Mapping[str, int]) -> int | None:
        """Less does not always fit better, so this works downwards rather than bisecting."""
        below = amounts[name]
        stride = len(below) // _MOST_AMOUNTS + 1

        def fits(amount: int) -> bool:
            return admits(_capped(pod, {**others, name: amount}), stock, rules)

        for start in range(0, len(below), stride):
            if fits((stretch := below[start : start + stride])[-1]):
                return _first(stretch, fits)
        return None

    least = {name: below[-1] for name, below in amounts.items()}
    if not amounts or not admits(_capped(pod, least), stock, rules):
        # Even so, under the restricted policy a middling amount can fit where the least does not.
        amounts = amounts if rules.policy == "restricted" else {}
        least = {}
    worth_trying = (
        n for n in amounts if rules.policy == "restricted" or admits(_capped(pod, {n: least[n]}), stock, rules)
    )
    alone = [RequestLess({name: amount}) for name in worth_trying if (amount := largest(name, {}))]
    yield from alone
    if least and not alone:
        for name in sorted(least, key=lambda name: (is_memory(name), name == "cpu")):
            others = {other: amount for other, amount in least.items() if other != name}
            unchanged = admits(_capped(pod, others), stock, rules)
            least = others if unchanged else {**least, name: largest(name, others) or least[name]}
        yield RequestLess(least)


def _lesser(pod: PodSpec, name: str, stock: Stock, rules: Rules) -> range:
    """The amounts below the largest container's, downwards, from the most that the node could ever give."""
    parts = (pod.own_requests, *(container.requests for container in pod.containers))
    asked, step = max(requests.get(name, Fraction()) for requests in parts), 1
    if is_memory(name):
        step = 1 << 20 if name == "memory" else int(parse_quantity(name.removeprefix("hugepages-")))
    elif name == "cpu" and stock.cpus and rules.config.has_cpu_option("full-pcpus-only"):
        step = stock.cpus.layout.per_core
    if pool := stock.devices.get(name):
        most = sum(map(len, pool.free.values()))
    else:
        most = stock.allocatable.get(name, 1 << 62) // (1000 if name == "cpu" else 1)
    return range(min(-(-asked // step) - 1, most // step) * step, 0, -step)


def _capped(pod: PodSpec, caps: Mapping[str, int]) -> PodSpec:
    def capped(quantities: Quantities) -> Quantities:
        return {name: min(amount, Fraction(caps.get(name, amount))) for name, amount in quantities.items()}

    containers = (replace(each, requests=capped(each.requests), limits=capped(each.limits)) for each in pod.containers)
    return replace(pod, containers=tuple(containers), own_requests=capped(pod.own_requests))


def _first(values: range, passes: Callable[[int], bool]) -> int:
    """By bisection; the last value is known to pass, and so does the result."""
    low, high = 0, len(values) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if passes(values[middle]) else (middle + 1, high)
    return values[high]


def _change_policy(pod: PodSpec, stock: Stock, rules: Rules, wanted: set[str], admits: _Admits) -> Iterator[Remedy]:
    """The strictest that admits it, in the same scope if possible."""
    scopes = sorted(TOPOLOGY_SCOPES, key=lambda scope: scope != rules.scope)
    others = (rules.under(policy, scope) for policy in TOPOLOGY_POLICIES[::-1] for scope in scopes)
    for other in others:
        if other != rules and not other.objection(stock.machine.bit_count()) and admits(pod, stock, other):
            yield ChangePolicy(other.policy, other.scope)
            return
