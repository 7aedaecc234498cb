"""A trial allocation: what a container would be given. The kubelet records nothing."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, replace

from dpctl.actions.allocate.names import ids_for, resource_of
from dpctl.actions.allocate.target import find_target
from dpctl.actions.capture import OpenNode, open_node, require_live
from dpctl.admission.decide import align
from dpctl.admission.demand import Demand
from dpctl.admission.devices import DevicePool
from dpctl.admission.masks import Effort, mask_of
from dpctl.admission.pick import Choice, choose, ids_of, lots_of
from dpctl.admission.refusals import TOPOLOGY
from dpctl.admission.rules import NEWEST, Rules
from dpctl.admission.stock import Stock
from dpctl.errors import CallFailed, InvalidRequest, LimitExceeded, NotFound, Refused
from dpctl.judge.catalogue import sources_for_devices
from dpctl.model.allocation import Allocation, ContainerResponse, cdi_names
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.findings import Finding, Severity
from dpctl.model.frozen import frozen
from dpctl.model.host import CdiSpecs, HostPaths, Resolver
from dpctl.model.kubelet import KubeletConfig, KubeletState
from dpctl.model.node import NodeState
from dpctl.model.ordering import natural
from dpctl.model.plugins import Plugin
from dpctl.model.podspec import Role
from dpctl.node.accounts import Account, accounts
from dpctl.rpc.plugin import ALLOCATION_TIMEOUT
from dpctl.safety.recognise import Evidence
from dpctl.safety.rules import Call, CallContext, permit, require_unused
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.cdi.read import read_cdi, read_host_paths
from dpctl.subjects.cdi.responses import cdi_names_in_env, check_response
from dpctl.subjects.kubelet.sources import CHECKPOINT, KUBELET_CONFIG, KUBELET_VIEW
from dpctl.subjects.plugins.infer_resource import BY_HINT
from dpctl.subjects.plugins.sources import client_of
from dpctl.subjects.plugins.stream_policy import call_context, possible_resources
from dpctl.subjects.plugins.targets import free_devices, named_devices, plugin_for, stopped_findings, trouble_findings


@frozen
class Trial:
    _: KW_ONLY
    # May be left out with Settings.socket.
    resource: str | None = None
    count: int = 1
    # Named devices, in place of a pick of `count`.
    device_ids: Sequence[str] = ()
    numa: Sequence[int] = ()
    # False shows the pick and sends the plugin no allocation call.
    call: bool = True
    # To run PreStartContainer too: is given the devices, and must agree before anything is allocated.
    confirm_pre_start: Callable[[Sequence[Device]], bool] | None = None


async def try_allocate(trial: Trial, settings: Settings = DEFAULTS) -> tuple[NodeState, Allocation]:
    """Raises Refused before any call that could do harm. The plugin's own refusal is `Allocation.error`."""
    if not (trial.resource or settings.socket or trial.device_ids):
        raise InvalidRequest("no plugin is named", "Give a RESOURCE, as `dpctl list` shows it, or --id or --socket.")
    if trial.count < 1:
        raise InvalidRequest("the count must be at least 1")
    require_live(settings)
    async with open_node(settings, sources_for_devices()) as node:
        await node.read_links()
        wanted = trial.resource or (None if settings.socket else resource_of(node.state, trial.device_ids[0]))
        resource = await find_target(node, wanted, needs_list=not (settings.force and trial.device_ids))
        trial = replace(trial, device_ids=ids_for(node.state, resource, trial.device_ids, force=settings.force))
        allocation = await TrialRun(node, trial, resource).run()
        return node.state, allocation


class TrialRun:
    def __init__(self, node: OpenNode, trial: Trial, resource: Resource) -> None:
        self._node, self._trial, self._resource = node, trial, resource
        self._settings = node.settings
        self._timeout = self._settings.timeout or ALLOCATION_TIMEOUT
        self._findings: list[Finding] = []
        self._healthy_at_first = self._healthy_to_kubelet()

    async def run(self) -> Allocation:
        choice = self._choice()
        how = "request" if self._trial.device_ids else "only-choice" if choice.forced else "arbitrary"
        return await self._finish(choice, how)

    async def run_picked(self, ids: Sequence[str], chosen_by: str) -> Allocation:
        """For devices that a prediction has picked."""
        return await self._finish(Choice(len(ids), {None: tuple(ids)}), chosen_by)

    def permit(self, ids: Sequence[str]) -> tuple[Plugin, CallContext]:
        """Raises Refused. The client would too, but only after the plugin had been asked its preference."""
        plugin = plugin_for(self._node.state, self._resource)
        context = call_context(Call.ALLOCATE, self._node.state, plugin, self._settings, self._resource.name)
        process = plugin.process.name if plugin.process else None
        evidence = Evidence(plugin.endpoint, context.resource, [*ids, *context.device_ids], process, context.assumed)
        permit(Call.ALLOCATE, evidence, force=context.force, beside_kubelet=bool(context.beside_kubelet))
        return plugin, context

    async def _finish(self, choice: Choice, how: str) -> Allocation:
        result = Allocation(self._resource.name, self._resource.socket, self._first_pick(choice), how)
        if self._trial.call:
            result = await self._call(choice, result)
        elif how == "arbitrary" and any(map(self._has_preference, self._node.state.plugins)):
            self._note("preference-not-asked", "the plugin has a preference, but was not asked; it may pick others")
        picked = (each for each in self._resource.devices if each.id in result.device_ids)
        troubles = trouble_findings(self._node.state, picked, "the pick includes")
        stopped = stopped_findings(self._node.state, [self._resource.label], "a new pod")
        return replace(result, findings=(*stopped, *troubles, *self._findings))

    def _first_pick(self, choice: Choice) -> tuple[str, ...]:
        ids = ids_of(next(choice.picks()))
        return ids if self._trial.device_ids else tuple(sorted(ids, key=natural))

    def _choice(self) -> Choice:
        trial, resource = self._trial, self._resource
        if trial.device_ids:
            devices = named_devices(resource, trial.device_ids, force=self._settings.force)
            if trial.numa and (astray := [d.id for d in devices if set(trial.numa).isdisjoint(d.numa or ())]):
                raise InvalidRequest(f"{astray[0]} is not known to be on that NUMA node", "Leave out --numa or --id.")
            self._require_unused(devices)
            return Choice(len(devices), {None: tuple(device.id for device in devices)})
        free = free_devices(self._node.state, resource, trial.count, trial.numa)
        if (error := self._node.state.error(KUBELET_CONFIG.name)) and any(device.numa for device in free):
            self._note("not-checked", f"the pick ignores the topology policy, as {error.cause}")
        affinity = self._affinity()
        return choose(lots_of(free), trial.count, mask_of(trial.numa) if trial.numa else affinity)

    def _affinity(self) -> int | None:
        """For a container that asks for this resource alone. If the policy rejects it, the nearest fit."""
        state, name = self._node.state, self._resource.label
        rules = Rules(state.kubelet.version or NEWEST, state.kubelet.config or KubeletConfig())
        if rules.policy == "none":
            return None
        hosts = mask_of(node for device in self._resource.devices for node in device.numa or ())
        stock = Stock(
            hosts or 1,
            state.machine.distances if state.machine else {},
            {name: DevicePool.of(name, self._resource.devices)},
        )
        demand = Demand(None, Role.APP, {name: self._trial.count}, 0, {})
        try:
            if not (affinity := align(demand, stock, rules, Effort()).affinity):
                message = f"under the {rules.policy} policy, the kubelet would reject this request with {TOPOLOGY}"
                self._findings.append(
                    Finding("topology-rejected", Severity.WARNING, name, message, "`dpctl fit` says why.")
                )
                affinity = align(demand, stock, rules.under("best-effort", None), Effort()).affinity
        except LimitExceeded as error:
            self._note("not-checked", f"the pick ignores the topology policy, as {error.cause}")
            return None
        return affinity.mask if affinity else None

    async def _call(self, choice: Choice, result: Allocation) -> Allocation:
        plugin, context = self.permit(result.device_ids)
        client = client_of(self._node.node, plugin.socket)
        assert client is not None  # plugin_for returns only plugins that answered
        result = replace(result, socket=plugin.socket)
        try:
            if choice.asks and self._has_preference(plugin):
                preferred = await client.preferred_allocation(
                    choice.offer, ids_of(choice.taken), choice.size, timeout=self._timeout
                )
                result = self._with_preference(result, choice, preferred)
            pre_start = self._confirm_pre_start(plugin, result.device_ids)
            devices = await self._recheck(result.device_ids)
            result = replace(result, called=True)
            response = await client.allocate(devices, context, timeout=self._timeout)
            result = replace(result, response=response)
            self._findings.extend(await self._check_against_host(response))
            if pre_start:
                devices = await self._recheck(result.device_ids)
                result = replace(result, pre_start_called=True)
                await client.pre_start(devices, context, timeout=self._timeout)
        except CallFailed as error:
            return replace(result, error=error.cause)
        return result

    async def _check_against_host(self, response: ContainerResponse) -> list[Finding]:
        live, resolver = self._node.node, Resolver()
        if cdi_names(response) or cdi_names_in_env(response):
            from dpctl.subjects.cdi.resolver import resolver_of
            from dpctl.subjects.runtime.sources import RUNTIME

            if not self._node.capture[RUNTIME].was_asked:
                await self._node.read_again([RUNTIME])
            resolver = resolver_of(self._node.capture)

        def read() -> tuple[HostPaths, CdiSpecs]:
            return read_host_paths(live.host, [response]), read_cdi(live.host, [response], resolver)

        reading = await live.try_in_thread(read)
        if reading.error:
            self._note("not-checked", f"the response was not checked against the host, as {reading.error.cause}")
        paths, specs = reading.value or (HostPaths(), CdiSpecs(unseen=("the CDI specs could not be read",)))
        faults = check_response(response, paths, specs, self._node.state.kubelet.version)
        return [fault.as_finding() for fault in faults]

    def _with_preference(self, result: Allocation, choice: Choice, preferred: Sequence[str]) -> Allocation:
        picked = self._first_pick(choice.preferring(preferred))
        if set(picked) != set(preferred):
            self._note(
                "preference-invalid", "the plugin's preference does not fit the offer; the kubelet would correct it too"
            )
            return replace(result, device_ids=picked)
        return replace(result, device_ids=picked, chosen_by=result.chosen_by if choice.forced else "plugin-preference")

    def _confirm_pre_start(self, plugin: Plugin, ids: Sequence[str]) -> bool:
        required = bool(plugin.options and plugin.options.pre_start_required)
        if self._trial.confirm_pre_start is None:
            if required:
                self._note("pre-start-skipped", "the kubelet would also call PreStartContainer; --pre-start does")
            return False
        if not required:
            self._note("pre-start-skipped", "the plugin does not ask for PreStartContainer, so it was not called")
        elif not self._trial.confirm_pre_start(named_devices(self._resource, ids, force=True)):
            raise Refused("not confirmed, so nothing was allocated", "--dry-run tries Allocate alone.")
        return required

    async def _recheck(self, ids: Sequence[str]) -> list[Device]:
        """A pod may have taken a device while the plugin, or the user, was thinking."""
        node, before = self._node, self._node.state
        if before.kubelet.state is not KubeletState.ABSENT:
            await node.read_again(KUBELET_VIEW)
        same = (r for r in node.state.resources if (r.name, r.socket) == (self._resource.name, self._resource.socket))
        devices = named_devices(next(same, replace(self._resource, devices=())), ids, force=True)
        # The plugin's own list is never asked for twice, so only the kubelet can tell of a new fault.
        failed = self._healthy_at_first - self._healthy_to_kubelet()
        devices = [device._replace(health=Health.UNHEALTHY) if device.id in failed else device for device in devices]
        self._require_unused(devices)
        return devices

    def _healthy_to_kubelet(self) -> set[str]:
        return accounts(self._node.capture).get(self._resource.name or "", Account()).healthy

    def _require_unused(self, devices: Sequence[Device]) -> None:
        if self._settings.force and self._trial.device_ids:
            return
        state = self._node.state
        require_unused(devices, beside_kubelet=state.kubelet.state is not KubeletState.ABSENT)
        plugin = next((plugin for plugin in state.plugins if plugin.socket == state.socket), None)
        if plugin and plugin.inferred_from == BY_HINT:  # the user may be mistaken about the socket
            ids = {device.id for device in devices}
            namesakes = (
                d for each in possible_resources(state, plugin) for d in each.devices if d.id in ids and d.holders
            )
            require_unused(namesakes, beside_kubelet=True)
        # Only the checkpoint shows what init containers hold; it is absent until a plugin has registered.
        error = state.error(CHECKPOINT.name)
        if error and (self._resource.connected or not isinstance(error, NotFound)) and not self._settings.force:
            raise Refused(f"refused to allocate, as a held device could look free: {error.cause}", error.next_step)

    def _has_preference(self, plugin: Plugin) -> bool:
        ours = (
            plugin.socket in (self._resource.socket, self._node.state.socket) or plugin.resource == self._resource.name
        )
        return ours and bool(plugin.options and plugin.options.preferred_allocation_available)

    def _note(self, code: str, message: str) -> None:
        self._findings.append(Finding(code, Severity.INFO, self._resource.label, message))
