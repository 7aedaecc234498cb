"""Predicts the admission of pods on a node. It calls no plugin unless the settings say `direct`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from dpctl.admission.decide import Decision, decide
from dpctl.admission.demand import as_seen, qos_class
from dpctl.admission.devices import Question, Unanswered
from dpctl.admission.explain import cause_of, describe_merge
from dpctl.admission.general import general_requests
from dpctl.admission.masks import MAX_STEPS, Effort
from dpctl.admission.remedies import remedies
from dpctl.admission.rules import NEWEST, Rules
from dpctl.admission.scheduling import obstacles
from dpctl.admission.stock import Stock
from dpctl.errors import CallFailed, InvalidRequest, LimitExceeded, NotFound
from dpctl.model.devices import resource_matches
from dpctl.model.fit import ContainerFit, Fit, PodFit, Verdict
from dpctl.model.kubelet import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES, KubeletState
from dpctl.model.node import NodeState
from dpctl.model.podspec import PodSpec, is_built_in
from dpctl.model.wording import listed
from dpctl.node.answers import require_sockets
from dpctl.node.fit_notes import Basis, node_notes
from dpctl.node.pod_notes import pod_notes, remedy_notes
from dpctl.node.read import LiveSession, Session, open_node
from dpctl.node.settings import DEFAULTS, Settings
from dpctl.node.stock import running_config, take_stock
from dpctl.node.streams import check_force, plugins_to_stream
from dpctl.node.trial_target import plugin_for
from dpctl.rpc.plugin import ALLOCATION_TIMEOUT

# A plugin that answers differently each time would otherwise be asked for ever.
_MAX_QUESTIONS = 100


async def predict_fit(
    pods: Sequence[PodSpec], settings: Settings = DEFAULTS, *, policy: str | None = None, scope: str | None = None
) -> tuple[NodeState, Fit]:
    """`policy`, `scope` and `settings.kubelet_version` ask what would happen under those instead."""
    check_suppositions(policy, scope)
    check_force(settings, None)
    async with open_node(settings, for_admission=True) as session:
        require_kubelet(session)
        pods = [with_full_names(pod, [each.label for each in session.state.resources]) for pod in pods]
        names = {name for pod in pods for name in pod.resource_names if not is_built_in(name)}
        await stream_for(session, names)
        predictor = Predictor(
            session, policy, scope, ask=names if settings.direct and isinstance(session, LiveSession) else ()
        )
        fits, unanswered = [], []
        for pod in pods:
            try:
                fits.append(await predictor.explain(pod))
            except LimitExceeded as error:
                unanswered.append(LimitExceeded(f"for {pod.label}, {error.cause}", error.next_step))
        if unanswered and not fits:
            raise unanswered[0]
        rules, findings = predictor.rules, node_notes(predictor.basis, pods)
        return session.state, Fit(rules.version, rules.config, tuple(fits), findings, tuple(unanswered))


def check_suppositions(policy: str | None, scope: str | None) -> None:
    for value, known in ((policy, TOPOLOGY_POLICIES), (scope, TOPOLOGY_SCOPES)):
        if value is not None and value not in known:
            raise InvalidRequest(f"{value!r} is not one of {', '.join(known)}", "Give one of those.")


def require_kubelet(session: Session) -> None:
    state = session.state
    if state.kubelet.state is KubeletState.ABSENT:
        require_sockets(state, session.settings)
        raise NotFound(f"no kubelet uses {state.plugin_dir}", "Run dpctl on a node, or try --demo.")
    if error := state.error("kubelet") or state.error("pod-resources"):
        raise type(error)(error.cause, error.next_step)


async def stream_for(session: Session, names: Collection[str]) -> None:
    """The plugins' own lists, if the settings ask for them. A plugin that is down is an answer, not a failure."""
    state, settings = session.state, session.settings
    live = (name for name in names if (resource := state.resource(name)) and resource.connected is not False)
    plugins = {plugin.socket: plugin for name in live for plugin in plugins_to_stream(state, settings, name)}
    named = next((plugin for plugin in state.plugins if plugin.socket == state.socket), None)
    if named and named.resource not in (None, *names):
        raise InvalidRequest(f"{named.socket} serves {named.resource}, which no pod asks for", "Leave out --socket.")
    if named and isinstance(named.error, NotFound):
        raise named.error
    await session.stream(list(plugins.values()), None)


class Predictor:
    """`ask` names the resources whose plugins may be asked for their preference."""

    def __init__(self, session: Session, policy: str | None, scope: str | None, *, ask: Collection[str]) -> None:
        self._session, state = session, session.state
        version = session.settings.kubelet_version or state.kubelet.version or NEWEST
        self.rules = Rules(version, running_config(session.sources)).under(policy, scope)
        stock = take_stock(session.sources, state, self.rules.config)
        served = {plugin.resource for plugin in state.plugins if plugin.answers}
        pools = {
            name: replace(pool, asked=True) if name in ask and name in served and pool.has_preference else pool
            for name, pool in stock.devices.items()
        }
        self.stock: Stock = replace(stock, devices=pools)
        self._answers: dict[Question, tuple[str, ...] | str] = {}
        self.basis = Basis(session.sources, state, session.settings, self.stock, self.rules, policy is not None)

    async def decide(self, pod: PodSpec) -> Decision:
        if self.rules.policy != "best-effort":
            return await self._decide(pod, MAX_STEPS, exhaustive=True)
        try:
            return await self._decide(pod, MAX_STEPS // 2, exhaustive=True)
        except LimitExceeded:
            # This policy takes any merge, so picks change the placement, and the verdict only through memory.
            return await self._decide(pod, MAX_STEPS, exhaustive=len(pod.containers) == 1)

    async def explain(self, pod: PodSpec) -> PodFit:
        decision, seen = await self.decide(pod), as_seen(pod, self.rules)
        path = decision.rejections[0].path if decision.rejections else decision.admitted
        assert path is not None
        grants = decision.admitted.grants if decision.admitted else [{}] * len(seen.containers)
        containers = (
            ContainerFit(spec.name, spec.role, tuple(own), decision.exhaustive or index == 0)
            for index, (spec, own) in enumerate(zip(seen.containers, grants, strict=True))
        )
        merges = (describe_merge(alignment, self.stock.machine) for alignment in path.alignments)
        findings = pod_notes(self.basis, pod, decision)
        fit = PodFit(pod, qos_class(seen), decision.verdict, tuple(containers), merges=tuple(merges), findings=findings)
        node, hung = self._session.settings.node_object, self._hung_plugins(seen)
        if node or hung:
            fit = replace(fit, obstacles=(*(obstacles(seen, node) if node else ()), *hung))
        if decision.verdict is Verdict.ADMIT:
            return fit
        rejection = decision.rejections[0]
        found, searched_all = remedies(pod, self.stock, self.rules, self._answers, decision)
        return replace(
            fit,
            reason=rejection.refusal.reason,
            message=rejection.refusal.message,
            cause=cause_of(rejection, self.rules, several_containers=len(pod.containers) > 1),
            needs=path.stock.needs(rejection.demand) if rejection.demand else (),
            remedies=tuple(found),
            findings=tuple(dict.fromkeys([*findings, *remedy_notes(self.basis, pod, found, searched_all)])),
        )

    def _hung_plugins(self, pod: PodSpec) -> list[str]:
        names = {plugin.resource for plugin in self._session.state.plugins if plugin.stalls_admission}
        asked = (name for name in general_requests(pod) if name in names)
        return [f"the plugin for {name} does not answer, so admission would hang" for name in asked]

    async def _decide(self, pod: PodSpec, steps: int, *, exhaustive: bool) -> Decision:
        for _ in range(_MAX_QUESTIONS):
            try:
                return decide(pod, self.stock, self.rules, self._answers, Effort(steps), exhaustive=exhaustive)
            except Unanswered as unanswered:
                self._answers[unanswered.question] = await self._ask(unanswered.question)
        cause = f"the answer needs more than the limit of {_MAX_QUESTIONS} preferences from plugins"
        raise LimitExceeded(cause, "Leave out --direct.")

    async def _ask(self, question: Question) -> tuple[str, ...] | str:
        session, resource = self._session, self._session.state.resource(question.resource)
        assert resource is not None and isinstance(session, LiveSession)
        client = session.probes[plugin_for(session, resource, by_name=True).socket].client
        assert client is not None  # plugin_for returns only plugins that answered
        timeout = session.settings.timeout or ALLOCATION_TIMEOUT
        try:
            return await client.preferred_allocation(
                question.offer, question.must_include, question.size, timeout=timeout
            )
        except CallFailed as error:
            return error.as_in_go


def with_full_names(pod: PodSpec, resources: Sequence[str], owner: str = "this node") -> PodSpec:
    """On the command line, the part after the slash will do."""
    if pod.kind is not None:
        return pod

    def full(name: str) -> str:
        known = [each for each in resources if resource_matches(each, name)]
        if len(known) > 1 and not is_built_in(name):
            raise InvalidRequest(f"{name} could mean {' or '.join(known)}", "Name it in full.")
        if not (known or is_built_in(name) or "/" in name):
            advice = f"It has {listed(['cpu', 'memory', *resources])}."
            raise InvalidRequest(f"{owner} has no resource {name}", advice)
        return known[0] if known and not is_built_in(name) else name

    (container,) = pod.containers
    amounts = {full(name): amount for name, amount in container.limits.items()}
    if len(amounts) < len(container.limits):
        raise InvalidRequest("a resource is given twice, by its full name and its short one", "Give it once.")
    if partial := [name for name, amount in amounts.items() if amount.denominator > 1 and name in resources]:
        raise InvalidRequest(f"{partial[0]} should be a whole number", "A device cannot be divided.")
    return replace(pod, containers=(replace(container, requests=amounts, limits=amounts),))
