"""The kubelet itself."""

from collections.abc import Iterator

from dpctl.errors import NotFound, NotListening
from dpctl.judge import needs
from dpctl.judge.case import KUBELET, Case
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.model.kubelet import KubeletState, Registration, Version
from dpctl.model.wording import plural, some
from dpctl.subjects.kubelet.sources import (
    KUBELET_STATUS,
    KUBELET_VERSION,
    POD_LOGS,
    POD_RESOURCES,
    REGISTRATION,
    checkpoint_entries,
    kubelet_status,
)

_RESTART_KILLS_PODS = (Version(1, 25, 10), Version(1, 26, 5), Version(1, 27, 2))
# A kubelet that starts makes its two sockets one after the other, with the runtime's first answer in between.
_STARTING = 3


@need(KUBELET_STATUS)
def _kubelet_state(case: Case) -> Iterator[Skipped]:
    if case.state.kubelet.state is KubeletState.UNKNOWN:
        yield Skipped(case.why_no_view or "the kubelet was not asked")


@need(KUBELET_VERSION)
def _version_where_devices_are_held(case: Case) -> Iterator[Skipped]:
    error = case.capture[KUBELET_VERSION].error
    if error and any(resource.allocated for resource in case.kubelets_resources()):
        yield Skipped(error.cause, expected=True)  # only a remark on three old patch releases rests on it


@code(
    "kubelet-down",
    ERROR,
    means="The kubelet is not running. Running pods carry on, but none can start.",
    remedy="See why with `journalctl -u kubelet`, and start it.",
    rank=20,
    needs=[_kubelet_state],
    uses=[REGISTRATION],
    causes=["kubelet-config-invalid", "state-file-invalid"],
    must_last=1,
)
def kubelet_down(case: Case) -> Iterator[Fault]:
    is_down = case.state.kubelet.state in (KubeletState.DOWN, KubeletState.ABSENT)
    if is_down and not _registration(case).hidden_kubelet:
        message = "nobody listens on the kubelet's sockets; running pods carry on, but none can start"
        yield Fault(KUBELET, message, _socket_errors(case), "See why with `journalctl -u kubelet`, and start it.")


@code(
    "kubelet-unresponsive",
    ERROR,
    means="The kubelet accepts connections and does not answer.",
    remedy="Resume its process if it is stopped. Otherwise read `journalctl -u kubelet`, and restart it.",
    rank=30,
    uses=[REGISTRATION],
    causes=["admission-stalls"],
)
def kubelet_unresponsive(case: Case) -> Iterator[Fault]:
    if case.state.kubelet.state is KubeletState.UNRESPONSIVE and not _registration(case).hidden_kubelet:
        fix = "If its process is stopped, resume it; otherwise see `journalctl -u kubelet`, and restart it."
        yield Fault(KUBELET, "the kubelet accepts connections and does not answer", _socket_errors(case), fix)


@code(
    "registration-unreachable",
    ERROR,
    means="The kubelet runs, but its `kubelet.sock` was removed or exists only inside its own container, so no "
    "plugin can register.",
    remedy="Restart the kubelet, which makes the socket anew. If it runs in a container, share the plugin directory "
    "with the host.",
    rank=40,
    needs=[REGISTRATION],
    must_last=_STARTING,
)
def registration_unreachable(case: Case) -> Iterator[Fault]:
    if pid := _registration(case).hidden_kubelet:
        evidence = [*_socket_errors(case), f"it exists under /proc/{pid}/root, where the kubelet runs"]
        message = f"the kubelet keeps {case.state.plugin_dir} inside its own container, where no plugin can reach it"
        fix = "Bind-mount that directory from the host into the kubelet's container, and restart it."
        yield Fault(KUBELET, message, evidence, fix)
    elif case.kubelet_is_up and _nobody_can_register(case):
        message = f"the kubelet runs, but no plugin can register at {case.capture.paths.registration_socket}"
        fix = "Check --plugin-dir; if that is right, restart the kubelet, which makes the socket anew."
        yield Fault(KUBELET, message, _socket_errors(case), fix)


@code(
    "pod-resources-down",
    WARNING,
    means="The kubelet runs, but its pod-resources socket is dead. GPU monitoring and some network plugins need it.",
    remedy="Restart the kubelet.",
    rank=160,
    uses=[REGISTRATION],
    must_last=_STARTING,
)
def pod_resources_down(case: Case) -> Iterator[Fault]:
    error = case.capture[POD_RESOURCES].error
    # Without the kubelet's flags, a socket that is absent may only be under another root.
    is_dead = isinstance(error, NotListening) or (isinstance(error, NotFound) and case.capture.paths.flags_seen)
    if case.kubelet_is_up and is_dead and not _nobody_can_register(case):
        message = "the kubelet runs, but nobody listens on its pod-resources socket, which monitoring and CNIs need"
        fix = "Check --kubelet-root; if that is right, restart the kubelet, which makes the socket anew."
        yield Fault(KUBELET, message, _socket_errors(case), fix)


@code(
    "plugin-late",
    INFO,
    means="The plugin came up after the kubelet, as it does in a reboot, and pods that held its devices may have "
    "been rejected meanwhile.",
    remedy="Delete the pods that failed with UnexpectedAdmissionError, so that they are made again.",
    rank=280,
    needs=[needs.checkpoint, needs.pod_logs],
    uses=[needs.sockets],
)
def plugin_late(case: Case) -> Iterator[Fault]:
    """Admission does not wait for plugins. Afterwards the node is healthy, and only times are left to tell."""
    started, pods = kubelet_status(case.capture).started, case.state.pods
    if not (started and case.kubelet_is_up):
        return
    earlier = {uid for uid, pod in (case.capture[POD_LOGS].value or {}).items() if pod.modified < started}
    entries = [
        each
        for each in checkpoint_entries(case.capture)
        if each.pod_uid in earlier and pods[each.pod_uid].active is False
    ]
    for resource in case.kubelets_resources():
        made = min((plugin.created for plugin in case.plugins_of(resource.name) if plugin.created), default=0)
        ended = sorted({entry.pod_uid for entry in entries if entry.resource == resource.name})
        if ended and resource.connected and made > started:
            names = some(pods[uid].label(uid) for uid in ended)
            message = (
                f"pods that held {resource.label} before the kubelet started may have been rejected for want of it"
            )
            evidence = [f"its plugin came {made - started:.0f} s after the kubelet", f"no longer running: {names}"]
            fix = "Look for pods that failed with UnexpectedAdmissionError, and delete or recreate them."
            yield Fault(resource.label, message, evidence, fix)


@code(
    "kubelet-known-bug",
    INFO,
    means="A restart of kubelet 1.25.10, 1.26.5 or 1.27.2 rejects running pods that hold devices.",
    remedy="Drain the node, and upgrade to a later patch release.",
    rank=290,
    needs=[_version_where_devices_are_held],
)
def kubelet_known_bug(case: Case) -> Iterator[Fault]:
    version = case.state.kubelet.version
    held = sum(resource.allocated or 0 for resource in case.kubelets_resources())
    if version in _RESTART_KILLS_PODS and held:
        message = f"a restart of kubelet {version} rejects running pods that hold devices"
        evidence = [f"pods hold {plural(held, 'device')}"]
        yield Fault(KUBELET, message, evidence, "Upgrade to a later patch release, after a drain.")


def _registration(case: Case) -> Registration:
    return case.capture[REGISTRATION].value or Registration()


def _nobody_can_register(case: Case) -> bool:
    return isinstance(_registration(case).refusal, NotFound | NotListening)


def _socket_errors(case: Case) -> list[str]:
    errors = (_registration(case).refusal, case.state.error(POD_RESOURCES.name))
    return list(dict.fromkeys(error.cause for error in errors if error))
