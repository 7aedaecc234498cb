"""The kubelet itself, and its state files."""

from collections.abc import Iterator

from dpctl.checkpoint.problems import Effect
from dpctl.doctor.case import KUBELET, Case
from dpctl.doctor.codes import Outcome, found, skipped
from dpctl.errors import DpctlError, NotFound, NotListening
from dpctl.model.allocation import Severity
from dpctl.model.kubelet import KubeletState, Version
from dpctl.model.wording import counted, some
from dpctl.node.state_files import SavedStateFiles

_FATES = {
    Effect.EXIT: "the kubelet will exit at its next start",
    Effect.FORGET: "the kubelet will forget every allocation at its next start, and hand out devices in use again",
    Effect.FORGET_ENTRY: "the kubelet will forget an allocation at its next start",
    Effect.NONE: "the kubelet accepts it, but it is not as a kubelet writes it",
}
_RESTART_KILLS_PODS = (Version(1, 25, 10), Version(1, 26, 5), Version(1, 27, 2))


def check_kubelet(case: Case) -> Iterator[Outcome]:
    state, survey, socket = case.state, case.survey, case.survey.sources.layout.registration_socket
    errors = [error.cause for error in (survey.registration, state.error("pod-resources")) if error]
    gone = isinstance(survey.registration, NotFound | NotListening)
    if survey.hidden_kubelet:
        evidence = [*errors, f"it exists under /proc/{survey.hidden_kubelet}/root, where the kubelet runs"]
        message = f"the kubelet keeps {state.plugin_dir} inside its own container, where no plugin can reach it"
        fix = "Bind-mount that directory from the host into the kubelet's container, and restart it."
        yield found("registration-unreachable", KUBELET, message, evidence, fix)
    elif case.kubelet_is_up and gone:
        fix = "Check --plugin-dir; if that is right, restart the kubelet, which makes the socket anew."
        yield found(
            "registration-unreachable",
            KUBELET,
            f"the kubelet runs, but no plugin can register at {socket}",
            errors,
            fix,
        )
    elif state.kubelet.state in (KubeletState.DOWN, KubeletState.ABSENT):
        message = "nobody listens on the kubelet's sockets; running pods carry on, but none can start"
        yield found("kubelet-down", KUBELET, message, errors, "See why with `journalctl -u kubelet`, and start it.")
    elif state.kubelet.state is KubeletState.UNRESPONSIVE:
        fix = "If its process is stopped, resume it; otherwise see `journalctl -u kubelet`, and restart it."
        yield found("kubelet-unresponsive", KUBELET, "the kubelet accepts connections and does not answer", errors, fix)
    elif case.kubelet_is_up and _is_dead(state.error("pod-resources"), survey.sources.layout.flags_seen):
        message = "the kubelet runs, but nobody listens on its pod-resources socket, which monitoring and CNIs need"
        fix = "Check --kubelet-root; if that is right, restart the kubelet, which makes the socket anew."
        yield found("pod-resources-down", KUBELET, message, errors, fix)
    elif state.kubelet.state is KubeletState.UNKNOWN:
        yield from skipped(case.why_no_view or "", "kubelet-down")
    if state.kubelet.version in _RESTART_KILLS_PODS and (held := sum(r.allocated or 0 for r in state.resources)):
        message = f"a restart of kubelet {state.kubelet.version} rejects running pods that hold devices"
        evidence = [f"pods hold {counted(held, 'device')}"]
        yield found("kubelet-known-bug", KUBELET, message, evidence, "Upgrade to a later patch release, after a drain.")


def _is_dead(error: DpctlError | None, root_is_certain: bool) -> bool:
    return isinstance(error, NotListening) or (root_is_certain and isinstance(error, NotFound))


def check_state_files(case: Case) -> Iterator[Outcome]:
    node = SavedStateFiles(case.survey, case.settings)
    (files, failures), target = node.read_own(), node.target
    for failure in failures:
        yield from skipped(failure.cause, "state-file-invalid")
    for verdict in (verdict for file in files for verdict in file.verify(target)):
        # A device under two pods is a finding of its own, once both are known to be live.
        problems = [each for each in verdict.problems if not each.moot and each.code != "device-held-twice"]
        for doubtful in filter(target.may_be_mistaken, problems):
            yield from skipped(
                f"{doubtful.message}, unless a flag that cannot be seen says otherwise", "state-file-invalid"
            )
        for each in verdict.skipped:
            yield from skipped(each.why, "state-file-invalid")
        if problems := [each for each in problems if not target.may_be_mistaken(each)]:
            worst = min(problems, key=lambda each: list(Effect).index(each.effect))
            message = f"{verdict.path}: {_FATES[worst.effect]}"
            severity = Severity.WARNING if worst.effect is Effect.NONE else Severity.ERROR
            evidence = [each.message for each in problems]
            yield found("state-file-invalid", verdict.path, message, evidence, worst.fix, severity=severity)


def stops_kubelet(message: str) -> bool:
    return message.endswith(_FATES[Effect.EXIT])


def check_start_order(case: Case) -> Iterator[Outcome]:
    """Admission does not wait for plugins. Afterwards the node is healthy, and only times are left to tell."""
    view = case.survey.sources.view
    entries = view.checkpoint.value.entries if view.checkpoint.value and view.started and case.kubelet_is_up else ()
    earlier = {uid for uid, pod in (view.pod_logs.value or {}).items() if pod.modified < (view.started or 0)}
    for resource in case.resources():
        made = min((plugin.created for plugin in case.plugins_of(resource.name) if plugin.created), default=0)
        uids = {entry.pod_uid for entry in entries if entry.resource == resource.name}
        ended = sorted(uid for uid in uids & earlier if case.state.pods[uid].active is False)
        if ended and resource.connected and (delay := made - (view.started or 0)) > 0:
            pods = (case.state.pods[uid] for uid in ended)
            names = some(
                f"{pod.namespace}/{pod.name}" if pod.name else f"uid:{uid}"
                for uid, pod in zip(ended, pods, strict=True)
            )
            message = (
                f"pods that held {resource.label} before the kubelet started may have been rejected for want of it"
            )
            evidence = [f"its plugin came {delay:.0f} s after the kubelet", f"no longer running: {names}"]
            fix = "Look for pods that failed with UnexpectedAdmissionError, and delete or recreate them."
            yield found("plugin-late", resource.label, message, evidence, fix)
