"""The kubelet's configuration."""

from collections.abc import Iterator

from dpctl.errors import InvalidConfiguration
from dpctl.judge.case import KUBELET, Case
from dpctl.judge.entry import ERROR, Fault, Gap, Need, code
from dpctl.model.kubelet import KubeletState
from dpctl.subjects.kubelet.sources import KUBELET_CONFIG, NEXT_START, kubelet_status
from dpctl.subjects.kubelet.start_refusals import minds_cgroup_v1, objections
from dpctl.subjects.kubelet.state_files import FOR_NEXT_START, next_start
from dpctl.subjects.machine.sources import CGROUP_VERSION, MACHINE


def _gaps(case: Case) -> Iterator[Gap]:
    reading = case.capture[KUBELET_CONFIG]
    if case.state.kubelet.state is KubeletState.ABSENT or isinstance(reading.error, InvalidConfiguration):
        return
    if reading.value is None:
        yield Gap(reading.error.cause if reading.error else "the configuration was not read")
        return
    yield from map(Gap, reading.value.gaps)
    if error := case.capture[NEXT_START].error:
        yield Gap(error.cause)


def _gaps_in_the_host(case: Case) -> Iterator[Gap]:
    if _has_started_with_it(case):
        return
    if error := case.capture[MACHINE].error:
        yield Gap(error.cause)
    if (error := case.capture[CGROUP_VERSION].error) and minds_cgroup_v1(next_start(case.capture, case.settings)):
        yield Gap(error.cause)


@code(
    "kubelet-config-invalid",
    ERROR,
    means="The kubelet will refuse to start with its device, CPU, memory or topology settings, or on cgroup v1. It "
    "may still be running on its old ones.",
    remedy="Change the setting that the finding names before the kubelet restarts.",
    rank=8,
    needs=[Need((KUBELET_CONFIG, NEXT_START), _gaps)],
    uses=[Need(tuple(FOR_NEXT_START), _gaps_in_the_host)],
    must_last=1,
)
def kubelet_config_invalid(case: Case) -> Iterator[Fault]:
    if case.state.kubelet.state is KubeletState.ABSENT:
        return
    message = "the kubelet will not start with its configuration"
    if case.kubelet_is_up:
        message = "the kubelet runs, but will not start again with its configuration"
    if error := case.capture[KUBELET_CONFIG].error:
        yield Fault(KUBELET, message, [error.cause], error.next_step)
        return
    target = next_start(case.capture, case.settings)
    found = objections(target, case.capture[CGROUP_VERSION].value)
    if found and not _has_started_with_it(case):
        evidence = [objection.reason for objection in found]
        if target.flags_unseen:
            evidence.append("its flags cannot all be seen from here, and one may say otherwise")
        yield Fault(KUBELET, message, evidence, " ".join(dict.fromkeys(objection.fix for objection in found)))


def _has_started_with_it(case: Case) -> bool:
    """Whether the running kubelet is the proof: neither its files nor its binary has changed since it started."""
    config, started = case.capture[KUBELET_CONFIG].value, kubelet_status(case.capture).started
    if not (case.kubelet_is_up and config and started) or case.settings.kubelet_configs:
        return False
    running, installed = case.state.kubelet.version, next_start(case.capture, case.settings).version
    is_upgraded = running is not None and installed is not None and running[:2] != installed[:2]
    return (config.modified or 0) <= started and not is_upgraded
