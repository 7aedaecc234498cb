"""Predicts the admission of pods on a node. It calls no plugin unless the settings say `direct`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from dpctl.actions.capture import OpenNode, open_node
from dpctl.admission.decide import Decision
from dpctl.admission.devices import Question, Unanswered
from dpctl.errors import CallFailed, DpctlError, InvalidRequest, LimitExceeded, NotFound
from dpctl.fit.cluster_rules import kinds_for
from dpctl.fit.inputs import check_suppositions, for_fit, with_full_names
from dpctl.fit.manifest_notes import manifest_notes, unjudged_errors
from dpctl.fit.node_notes import node_notes
from dpctl.fit.placement import copies_on
from dpctl.fit.predictor import ADMISSION, Predictor
from dpctl.fit.room import Room
from dpctl.fit.unread import unread_settings
from dpctl.judge.catalogue import sources_for_devices
from dpctl.model.api import ApiKind, WholeCluster
from dpctl.model.fit import Fit, PodFit, Verdict
from dpctl.model.node import NodeState
from dpctl.model.podspec import PodSpec, is_built_in
from dpctl.node.require import api_errors, require_kubelet
from dpctl.rpc.plugin import ALLOCATION_TIMEOUT
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.api.sources import api_objects, whole_cluster_for
from dpctl.subjects.plugins.sources import client_of
from dpctl.subjects.plugins.stream_policy import check_force, plugins_to_stream
from dpctl.subjects.plugins.targets import plugin_for

# A plugin that answers differently each time would otherwise be asked for ever.
_MAX_QUESTIONS = 100


async def predict_fit(
    pods: Sequence[PodSpec], settings: Settings = DEFAULTS, *, policy: str | None = None, scope: str | None = None
) -> tuple[NodeState, Fit]:
    """`policy`, `scope` and `settings.kubelet_version` ask what would happen under those instead."""
    state, fit, _, _ = await predict_with_room(pods, settings, policy=policy, scope=scope)
    return state, fit


async def predict_with_room(
    pods: Sequence[PodSpec], settings: Settings, *, policy: str | None = None, scope: str | None = None
) -> tuple[NodeState, Fit, Room, WholeCluster]:
    """With what it takes to place the pods on several nodes together."""
    check_suppositions(policy, scope)
    check_force(settings, None)
    async with open_node(
        settings, ADMISSION | sources_for_devices(), true_version=True, api=partial(for_fit, pods)
    ) as node:
        await node.read_links()
        has_slices = api_objects(node.capture).of(ApiKind.SLICES) is not None
        await node.read_again([whole_cluster_for(kinds_for(pods, with_slices=has_slices))])
        require_kubelet(node.state, settings)
        pods = [with_full_names(pod, [each.label for each in node.state.resources if not each.dra]) for pod in pods]
        names = {name for pod in pods for name in pod.resource_names if not is_built_in(name)}
        await read_lists_for(node, names)
        ask = names if settings.direct and node.capture.live else ()
        predictor = Predictor(node.capture, node.state, settings, policy=policy, scope=scope, ask=ask)
        fits, unanswered = [], []
        for pod in pods:
            try:
                fit = predictor.explain(pod, await decide_with_plugins(node, predictor, pod))
            except LimitExceeded as error:
                unanswered.append(LimitExceeded(f"for {pod.label}, {error.cause}", error.next_step))
                continue
            if fit.would_run:
                fit = replace(fit, unread=(*unread_settings(predictor, fit), *_unread_about_devices(node.state, pod)))
            fits.append(fit)
        if unanswered and not fits:
            raise unanswered[0]
        rules = predictor.rules
        findings = (*node_notes(predictor.inputs, pods), *manifest_notes(pods))
        errors = (*unjudged_errors(pods), *unanswered)
        room, cluster = predictor.room(fits), predictor.inputs.cluster
        fits = [
            replace(each, copies=copies_on(room, each.pod, cluster) if each.would_run else _none_or_unknown(each))
            for each in fits
        ]
        return node.state, Fit(rules.version, rules.config, tuple(fits), findings, errors), room, cluster


def _none_or_unknown(fit: PodFit) -> int | None:
    return 0 if fit.outlook is Verdict.REJECT else None


def _unread_about_devices(state: NodeState, pod: PodSpec) -> Sequence[DpctlError]:
    """A pod without devices cannot be given one in trouble."""
    has_devices = pod.claims or not all(map(is_built_in, pod.resource_names))
    return state.coverage.failures if has_devices else api_errors(state)


async def read_lists_for(node: OpenNode, names: Collection[str]) -> None:
    """The plugins' own lists, if the settings ask for them. A plugin that is down is an answer, not a failure."""
    state, settings = node.state, node.settings
    live = (name for name in names if (resource := state.resource(name)) and resource.connected is not False)
    plugins = [plugin for name in live for plugin in plugins_to_stream(state, settings, name)]
    named = next((plugin for plugin in state.plugins if plugin.socket == state.socket), None)
    if named and named.resource not in (None, *names):
        raise InvalidRequest(f"{named.socket} serves {named.resource}, which no pod asks for", "Leave out --socket.")
    if named and isinstance(named.error, NotFound):
        raise named.error
    await node.read_lists(plugins)


async def decide_with_plugins(node: OpenNode, predictor: Predictor, pod: PodSpec) -> Decision:
    """The decision, after asking the plugins for each preference that it turns on."""
    for _ in range(_MAX_QUESTIONS):
        try:
            return predictor.decide(pod)
        except Unanswered as unanswered:
            predictor.answers[unanswered.question] = await _ask(node, unanswered.question)
    cause = f"the answer needs more than the limit of {_MAX_QUESTIONS} preferences from plugins"
    raise LimitExceeded(cause, "Leave out --direct.")


async def _ask(node: OpenNode, question: Question) -> tuple[str, ...] | str:
    resource = node.state.resource(question.resource)
    assert resource is not None  # only a resource of the node has a pool
    client = client_of(node.node, plugin_for(node.state, resource, by_name=True).socket)
    assert client is not None  # plugin_for returns only plugins that answered
    timeout = node.settings.timeout or ALLOCATION_TIMEOUT
    try:
        return await client.preferred_allocation(question.offer, question.must_include, question.size, timeout=timeout)
    except CallFailed as error:
        return error.as_in_go
