"""What several checks need of the node's processes."""

from collections.abc import Iterator

from dpctl.errors import Blocked, DpctlError
from dpctl.judge.case import Case, shared
from dpctl.judge.entry import Skipped, need
from dpctl.model.allocation import ContainerResponse, cdi_names
from dpctl.model.coverage import Omission
from dpctl.node.live_grants import live_grants
from dpctl.subjects.cdi.responses import device_variables
from dpctl.subjects.cdi.sources import CDI_SPECS
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES, RUNNING_CONTAINERS
from dpctl.subjects.pci.sources import HOST_DEVICES


@need(CONTAINER_VARIABLES)
def container_variables(case: Case) -> Iterator[Skipped]:
    """Their variables matter only if a live pod was given one, or if the host has GPUs that one could open up."""
    reading = case.capture[CONTAINER_VARIABLES]
    has_gpus = any(each.listed_by for each in case.state.hardware.host_devices)
    if reading.value is None and (has_gpus or any(map(device_variables, live_responses(case)))):
        yield unread_processes(reading.error)


@need(HOST_DEVICES, CDI_SPECS)
def meaning_of_grants(case: Case) -> Iterator[Skipped]:
    """What tells which files a saved response means, and whose they are."""
    responses, inventory, specs = list(live_responses(case)), case.capture[HOST_DEVICES], case.capture[CDI_SPECS]
    if any(each.devices or cdi_names(each) or device_variables(each) for each in responses):
        errors = inventory.value.unseen if inventory.value else filter(None, [inventory.error])
        yield from (Skipped(error.cause) for error in errors)
    if any(map(cdi_names, responses)):
        if specs.error:
            yield Skipped(specs.error.cause)
        elif specs.value:
            yield from map(Skipped, specs.value.unseen)


def unread_processes(error: DpctlError | None) -> Skipped:
    if isinstance(error, Blocked):
        return Skipped(error.cause)
    return unseen_inside(error.cause if error else "the node's processes were not read")


def unseen_inside(why: str) -> Skipped:
    """For what takes root on the node, or the capabilities of --deep."""
    return Skipped(why, omission=Omission.CONTAINERS)


@shared
def live_responses(case: Case) -> list[ContainerResponse]:
    return [grant.response for grant in live_grants(case.capture)]


@need(RUNNING_CONTAINERS)
def granted_containers(case: Case) -> Iterator[Skipped]:
    """They matter only if a live pod was given something that can mean a device file."""
    reading = case.capture[RUNNING_CONTAINERS]
    if reading.value is None and any(
        each.devices or cdi_names(each) or device_variables(each) for each in live_responses(case)
    ):
        yield unread_processes(reading.error)
