"""Counts the devices that pass each of a request's tests, and finds who holds the ones that are not free."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dpctl.admission.claims.candidates import Candidate, Option
from dpctl.admission.claims.search import has_room
from dpctl.admission.claims.supply import Supply
from dpctl.model.api import ApiObject, at, label_of
from dpctl.model.claim_fit import DevicesLeft, RequestFit
from dpctl.model.devices import Holder
from dpctl.model.wording import plural, some


def request_fit(claim: str, option: Option, supply: Supply) -> RequestFit:
    request = option.request
    selected = [each for each in option.candidates.values() if not each.error and each.consumes is not None]
    untainted = [each for each in selected if not each.untolerated]
    free = [each for each in untainted if not _shortage(option, each, supply)]
    claims = claims_in_the_way(option, supply)
    details = [*_unselected(option), *_unavailable(option, selected, supply), *_constraints(option, free)]
    if unused := [label_of(each) for each in claims if not users_of(each)]:
        details.append(f"allocated to {some(unused)}, which no pod uses")
    return RequestFit(
        claim,
        request.name,
        request.device_class,
        request.count,
        DevicesLeft(len(supply.devices), option.of_class, len(selected), len(untainted), len(free)),
        bool(request.selectors or request.capacity),
        tuple(details),
        tuple(dict.fromkeys(pod for each in claims for pod in users_of(each))),
        candidates=tuple("/".join(each.device.key) for each in free),
    )


def claims_in_the_way(option: Option, supply: Supply) -> list[ApiObject]:
    claims = {}
    for each in option.candidates.values():
        if each.error or each.consumes is None or each.untolerated or not _shortage(option, each, supply):
            continue
        for taken in (*supply.taken.get(each.device.key, ()), *supply.rivals_for_counters(each.device)):
            claims[label_of(taken.claim)] = taken.claim
    return [claims[label] for label in sorted(claims)]


def users_of(claim: ApiObject) -> list[Holder]:
    pods = (each for each in at(claim, "status.reservedFor", ()) if each.get("resource") == "pods")
    return [Holder(at(claim, "metadata.namespace"), each.get("name"), each.get("uid"), "") for each in pods]


def _shortage(option: Option, candidate: Candidate, supply: Supply) -> str | None:
    """Why it is not free: "held", "capacity" or "counters"."""
    device = candidate.device
    if supply.is_held(device) and not option.request.admin_access:
        return "held"
    if not has_room(candidate, supply.capacity_left(device)):
        return "capacity"
    is_shared_already = candidate.is_shareable and device.key in supply.taken
    if not is_shared_already and any(need > supply.counters.get(key, 0) for key, need in candidate.counters):
        return "counters"
    return None


def _unselected(option: Option) -> Iterator[str]:
    candidates = option.candidates.values()
    for error in dict.fromkeys(each.error for each in candidates if each.error):
        names = some(each.device.key[2] for each in candidates if each.error == error)
        advice = "; guard it with has()" if error.startswith("no such key") else ""
        yield f"a selector fails on {names} ({error}){advice}"
    if small := sum(not each.error and each.consumes is None for each in candidates):
        yield f"{plural(small, 'device')} can never give the requested {some(option.request.capacity) or 'capacity'}"


def _unavailable(option: Option, selected: Sequence[Candidate], supply: Supply) -> Iterator[str]:
    for taint in dict.fromkeys(taint for each in selected for taint in each.untolerated):
        yield f"the taint {taint} is on {some(each.device.key[2] for each in selected if taint in each.untolerated)}"
    shortages = [(each.device.key[2], _shortage(option, each, supply)) for each in selected if not each.untolerated]
    if names := some(name for name, shortage in shortages if shortage == "capacity"):
        yield f"other claims leave too little capacity on {names}"
    if names := some(name for name, shortage in shortages if shortage == "counters"):
        yield f"other partitions leave too little of the hardware for {names}"
    pools = {each.device.key[:2] for each in selected}
    for pool in sorted(pools & supply.incomplete_pools):
        yield f"the pool {'/'.join(pool)} lacks some of its slices"
    for pool in sorted(pools & supply.invalid_pools):
        yield f"the pool {'/'.join(pool)} lists a device twice"


def _constraints(option: Option, free: Sequence[Candidate]) -> Iterator[str]:
    for number, constraint in enumerate(option.constraints):
        if not free or not constraint.covers(option.request):
            continue
        values = Counter(value[1] for each in free if (value := each.values[number]))
        if not values:
            yield f"no free device has the attribute {constraint.attribute}, which a constraint names"
            continue
        spread = some(f"{count} with {value}" for value, count in values.most_common())
        yield f"{constraint.attribute} must {'differ' if constraint.distinct else 'match'}; free are {spread}"
