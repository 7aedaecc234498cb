"""Judges a pod's claims, and the resources that a device class serves it, from the API server's objects."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby
from math import comb
from typing import NamedTuple

from dpctl.admission.claims.allocate import allocate
from dpctl.admission.claims.candidates import Option, options_of
from dpctl.admission.claims.request_counts import claims_in_the_way, request_fit, users_of
from dpctl.admission.claims.search import CRASH, SearchResult
from dpctl.admission.claims.selectors import Selectors
from dpctl.admission.claims.supply import Supply
from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.masks import MAX_STEPS, Effort
from dpctl.admission.rules import Rules
from dpctl.errors import LimitExceeded, Unreadable
from dpctl.fit.find_claims import NewClaim, classes_for, find_claims
from dpctl.fit.inputs import FitInputs
from dpctl.model.api import ApiKind, ApiObject, ApiObjects, WholeCluster, at, label_of, name_of, results_of
from dpctl.model.claim_fit import RequestFit
from dpctl.model.cluster import NodeObject
from dpctl.model.devices import Holder
from dpctl.model.fit import FinishPods, SchedulerRefusal
from dpctl.model.podspec import PodSpec
from dpctl.model.published import device_key, published_devices
from dpctl.model.wording import listed, some
from dpctl.subjects.api.sources import api_objects

CANNOT_ALLOCATE = "cannot allocate all claims"
# Of pods, to try in search of the fewest that would have to finish.
_MOST_SETS = 70
_MOST_CLAIMS = 256


class ClaimsAnswer(NamedTuple):
    """With neither a refusal nor a doubt, the scheduler would allocate them."""

    requests: tuple[RequestFit, ...] = ()
    refusal: SchedulerRefusal | None = None
    doubt: Undecided | None = None
    remedy: FinishPods | None = None
    # What the scheduler of 1.34 does wrong, if the verdict turns on that.
    fault: str | None = None
    # What may keep the pod from running although the scheduler would place it, each a sentence.
    hazards: tuple[str, ...] = ()


def judge_claims(pod: PodSpec, extended: Sequence[NewClaim], inputs: FitInputs) -> ClaimsAnswer:
    """`extended` stands for the resources that classes serve."""
    api, node, settings = api_objects(inputs.capture), inputs.capture.node_object, inputs.settings
    if why := api.why_not(ApiKind.SLICES, ApiKind.CLAIMS, ApiKind.CLASSES, ApiKind.NODES):
        if not api.missing:
            advice = "Add --api or --node." if inputs.capture.live else "Take the snapshot with --api."
            return ClaimsAnswer(doubt=Undecided("only the API server knows what a claim can get", advice))
        return ClaimsAnswer(doubt=Undecided(f"the claims cannot be judged: {why}"))
    assert node is not None  # it is made from those
    if inputs.rules.since(35):
        api = _with_whole_pools(api, inputs.cluster)
    return judge_among(pod, extended, api, node, inputs.rules, is_saved=not (settings.api or settings.api_server))


def _with_whole_pools(api: ApiObjects, cluster: WholeCluster) -> ApiObjects:
    """From 1.35, a pool's completeness and counters come from all its slices, those for other nodes too."""

    def pool_of(item: ApiObject) -> tuple[str, str]:
        return at(item, "spec.driver", ""), at(item, "spec.pool.name", "")

    own = {name_of(each): each for each in api.of(ApiKind.SLICES) or ()}
    pools = set(map(pool_of, own.values()))
    others = {name_of(each): each for each in cluster.api.of(ApiKind.SLICES) or () if pool_of(each) in pools}
    return replace(api, objects={**api.objects, ApiKind.SLICES: tuple((others | own).values())})


def judge_among(
    pod: PodSpec, extended: Sequence[NewClaim], api: ApiObjects, node: NodeObject, rules: Rules, *, is_saved: bool
) -> ClaimsAnswer:
    if len(pod.claims) > _MOST_CLAIMS:
        return ClaimsAnswer(doubt=Undecided(f"dpctl judges at most {_MOST_CLAIMS} claims of one pod"))
    try:
        found = find_claims(pod, api, node, is_saved=is_saved)
        if isinstance(found, SchedulerRefusal):
            return ClaimsAnswer(refusal=found)
        answer = _judge_new([*found.new, *extended], pod, api, node, rules)
    except Undecided as doubt:
        return ClaimsAnswer(doubt=doubt)
    except (LimitExceeded, Unreadable) as error:
        return ClaimsAnswer(doubt=Undecided(error.cause))
    except RecursionError:
        return ClaimsAnswer(doubt=Undecided("the pod asks for more devices than dpctl's search can follow"))
    allocated = (request for claim in found.allocated for request in allocated_requests(claim))
    requests = (*allocated, *answer.requests)
    hazards = [*_hazards_of_devices(requests, api), *_hazards_of_allocated(found.allocated, api)]
    if pod.namespace is None:
        hazards += [f"the pod has no namespace, and is taken to use {each}" for each in found.elsewhere]
    picked = {name for each in answer.requests for name in each.devices}
    if any(
        each.entry.get("nodeAllocatableResources") for each in published_devices(api) if "/".join(each.key) in picked
    ):
        uncounted = Undecided("its devices take some of the node's CPUs or memory, which dpctl does not count")
        answer = answer._replace(doubt=answer.doubt or uncounted)
    return answer._replace(requests=requests, hazards=tuple(hazards))


def _hazards_of_devices(requests: Sequence[RequestFit], api: ApiObjects) -> Iterator[str]:
    published = {"/".join(each.key): each for each in published_devices(api)}
    for name in (name for each in requests for name in each.devices):
        if name not in published:
            yield f"its claim has {name}, which no slice publishes any more"
        elif published[name].entry.get("bindingConditions"):
            yield f"the pod would wait for the binding conditions of {name}, which are not modelled"


def _hazards_of_allocated(claims: Sequence[ApiObject], api: ApiObjects) -> Iterator[str]:
    """The scheduler does not look again at the devices that a claim has already."""
    held = {device_key(result) for claim in claims for result in results_of(claim)}
    for device in published_devices(api):
        for taint in device.taints:
            if device.key in held and taint.effect == "NoExecute":
                name = "/".join(device.key)
                yield f"{name} has the taint {taint}, which evicts the pod unless its claim tolerates it"


def allocated_requests(claim: ApiObject) -> Iterator[RequestFit]:
    results = results_of(claim)
    for request, own in groupby(results, lambda each: each.get("request", "")):
        devices = tuple("/".join(device_key(each)) for each in own)
        yield RequestFit(name_of(claim), request, None, len(devices), None, devices=devices)


def _judge_new(
    claims: Sequence[NewClaim], pod: PodSpec, api: ApiObjects, node: NodeObject, rules: Rules
) -> ClaimsAnswer:
    if not claims:
        return ClaimsAnswer()
    classes = classes_for(pod, api)
    for request in (each for claim in claims for alternatives in claim.spec.requests for each in alternatives):
        if request.device_class not in classes:
            message = f"request {request.name}: device class {request.device_class} does not exist"
            cause = f"the cluster has no device class {request.device_class}; it has {some(sorted(classes)) or 'none'}"
            return ClaimsAnswer(refusal=SchedulerRefusal(message, cause))
    supply, selectors = Supply(api, node), Selectors(Effort())
    requests = [
        options
        for index, claim in enumerate(claims)
        for options in options_of(index, claim.spec, supply, classes, selectors)
    ]
    fits = [[request_fit(claims[each.claim].name, each, supply) for each in options] for options in requests]
    shown = tuple(fit for alternatives in fits for fit in alternatives)
    try:
        outcome, fault = allocate(requests, supply, rules, Effort())
    except Undecided as doubt:
        return ClaimsAnswer(shown, doubt=doubt)
    except LimitExceeded:
        if not any(map(_is_hopeless, requests, fits)):
            cause = f"the search for devices needs more than the limit of {MAX_STEPS:,} steps"
            return ClaimsAnswer(shown, doubt=Undecided(cause))
        outcome, fault = SearchResult(None), None
    if outcome.picks is None:
        refusal = SchedulerRefusal(outcome.error or CANNOT_ALLOCATE, _cause(outcome, fits, claims, supply))
        if fault and outcome.error != CRASH:
            refusal = refusal._replace(cause="the devices are there, but a fault in the scheduler of 1.34 hides them")
        return ClaimsAnswer(shown, refusal, remedy=_finish_pods(requests, supply, api, node, rules), fault=fault)
    if why := api.why_not(ApiKind.TAINT_RULES):
        return ClaimsAnswer(shown, doubt=Undecided(f"the devices are there, unless a rule taints them: {why}"))
    options = (option for alternatives in requests for option in alternatives)
    picked = (
        replace(fit, devices=tuple("/".join(each.device.key) for own, each in outcome.picks if own is option))
        for option, fit in zip(options, shown, strict=True)
    )
    return ClaimsAnswer(tuple(picked), fault=fault)


def _is_hopeless(options: Sequence[Option], fits: Sequence[RequestFit]) -> bool:
    """Whether the counts alone rule out every alternative. A shareable device may count more than once."""
    is_shareable = any(each.is_shareable for option in options for each in option.candidates.values())
    return not is_shareable and all(each.is_short for each in fits)


def _cause(
    outcome: SearchResult, fits: Sequence[Sequence[RequestFit]], claims: Sequence[NewClaim], supply: Supply
) -> str:
    if outcome.cause:
        return outcome.cause
    if not supply.devices:
        return "no slice publishes a device for this node; see `dpctl doctor`"
    for first, *others in fits:
        if first.is_short and not others:
            return f"{first.claim}, request {first.request}: {first.summary}"
        if first.is_short and all(each.is_short for each in others):
            return f"{first.claim}, request {first.request.partition('/')[0]}: no alternative has enough free devices"
    if attributes := sorted({each.attribute for claim in claims for each in claim.spec.constraints}):
        return f"enough devices are free, but no choice of them meets the constraint on {listed(attributes)}"
    if len(fits) > 1:
        return "enough devices are free for each request alone, but not for all of them together"
    return "enough devices are free, but they cannot all be had at once"


def _finish_pods(
    requests: Sequence[Sequence[Option]], supply: Supply, api: ApiObjects, node: NodeObject, rules: Rules
) -> FinishPods | None:
    """Pods whose end lets the claims be allocated, and of which none can be spared."""
    effort = Effort()
    in_the_way = (claim for options in requests for each in options for claim in claims_in_the_way(each, supply))
    pods = list(dict.fromkeys(pod for claim in in_the_way for pod in users_of(claim)))
    users = {label_of(each): {*users_of(each)} for each in api.of(ApiKind.CLAIMS) or ()}

    def helps(leaving: Collection[Holder]) -> bool:
        effort.spend(10 * len(supply.devices) + len(users), "remedies")
        released = {label for label, own in users.items() if own and own.issubset(leaving)}
        try:
            return allocate(requests, Supply(api, node, released), rules, effort).outcome.picks is not None
        except Undecided:
            return False

    best, fewest = None, False
    with contextlib.suppress(LimitExceeded):
        if not pods or not helps(pods):
            return None
        best = pods
        for pod in pods[::-1]:
            if helps(fewer := [other for other in best if other != pod]):
                best = fewer
        while not fewest and comb(len(pods), len(best) - 1) <= _MOST_SETS:
            smaller = next(filter(helps, combinations(pods, len(best) - 1)), None)
            if smaller:
                best = list(smaller)
            else:
                fewest = True
    return FinishPods(tuple(best), fewest) if best else None
