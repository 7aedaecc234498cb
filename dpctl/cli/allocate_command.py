import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from dpctl.cli.notes import caveats_of, notes_on, say
from dpctl.cli.options import Invocation, ResourceArgument, for_any_node
from dpctl.cli.pod_file_option import ManifestOption, load_pods, manifests_as_one
from dpctl.cli.report import end
from dpctl.cli.running import run_once
from dpctl.errors import DpctlError, InvalidRequest
from dpctl.model.allocation import Allocation
from dpctl.model.devices import Device, resource_label
from dpctl.render.output import Format, complain, note, warn

if TYPE_CHECKING:
    from dpctl.actions.allocate.trial import Trial


@for_any_node
def allocate(
    invocation: Invocation,
    resource: ResourceArgument = None,
    files: ManifestOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Send a trial Allocate. The plugin does receive the call.")
    ] = False,
    no_call: Annotated[bool, typer.Option("--no-call", help="Show the pick and send nothing.")] = False,
    pre_start: Annotated[
        bool, typer.Option("--pre-start", help="Send Allocate, then PreStartContainer, which may reset the devices.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before --pre-start.")] = False,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="How many devices to pick. Default: 1.")] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="Use this one, named as for describe device; repeatable."),
    ] = None,
    numa: Annotated[
        list[int] | None, typer.Option(metavar="N", min=0, help="Pick on this NUMA node; repeatable.")
    ] = None,
) -> None:
    """Show what a container would be given.

    Picks free devices as the kubelet would, and sends their plugin a trial Allocate, which it cannot tell from a
    real one. Plugins that are known to act on it are refused. Nothing is reserved.

    \b
    Examples:
      dpctl allocate nvidia.com/gpu --count 2 --dry-run
      dpctl allocate --id 3 --dry-run --node gpu7
      dpctl allocate -f pod.yaml --dry-run
    """
    from dpctl.actions.allocate.trial import Trial

    if not (dry_run or no_call or pre_start):
        raise InvalidRequest(
            "only the kubelet can reserve a device, so allocate can only make a trial",
            "Add --dry-run to call the plugin, --no-call to send nothing, or --pre-start.",
        )
    if dry_run and no_call:
        raise InvalidRequest("--dry-run calls the plugin, and --no-call does not", "Give one of them.")
    if pre_start and (dry_run or no_call):
        raise InvalidRequest("--pre-start takes the place of --dry-run and --no-call", "Give one of them.")
    if count and ids:
        raise InvalidRequest("--count and --id both say which devices to use", "Give one of them.")
    if files and (count or ids or numa):
        raise InvalidRequest("with -f, the pod says which devices to use", "Leave out --count, --id and --numa.")
    if invocation.among_nodes:
        raise InvalidRequest("allocate calls a plugin, so it takes one node at a time", "Give one --node.")
    if invocation.remote:
        from dpctl.cli.relay import relay

        if pre_start and not yes:
            raise InvalidRequest("--pre-start needs confirmation, and another node cannot ask for it", "Add --yes.")
        switches = {"--dry-run": dry_run, "--no-call": no_call, "--pre-start": pre_start, "--yes": yes}
        words = ["allocate", *(flag for flag, is_on in switches.items() if is_on)]
        values = {"count": [count] if count else [], "id": ids, "numa": numa, "filename": ["-"] if files else []}
        words += [f"--{name}={value}" for name, own in values.items() for value in own or ()]
        relay(invocation, words, resource, allocates=not no_call, given=manifests_as_one(files or ()))
    if pre_start and not yes and "-" in (files or ()):
        raise InvalidRequest("--pre-start needs confirmation, and standard input holds the pod", "Add --yes.")
    if pre_start and not yes and not (sys.stdin and sys.stdin.isatty()):
        raise InvalidRequest("--pre-start needs confirmation, and there is no terminal to ask", "Add --yes.")
    confirm = _agree if yes else _confirm
    trial = Trial(
        resource=resource,
        count=count or 1,
        device_ids=ids or (),
        numa=numa or (),
        call=not no_call,
        confirm_pre_start=confirm if pre_start else None,
    )
    if files:
        _for_pods(invocation, trial, files)
    else:
        _for_resource(invocation, trial)


def _for_pods(invocation: Invocation, trial: "Trial", files: Sequence[str]) -> None:
    from dpctl.actions.allocate.pods import try_pods
    from dpctl.fit.manifest_notes import unjudged_errors
    from dpctl.node.require import asked_for_failures
    from dpctl.render.allocation import pod_sections, pods_document

    pods, output = load_pods(files), invocation.output
    with invocation.node() as settings:
        state, trials = run_once(try_pods(pods, trial, settings))
    allocations = [
        allocation for each in trials for container in each.containers for allocation in container.allocations
    ]
    if output.structured:
        output.show_document(pods_document(state, trials))
    elif output.format is Format.NAME:
        output.show_names(dict.fromkeys(f"{each.resource}/{id_}" for each in allocations for id_ in each.device_ids))
        say(notes_on(finding for each in trials for finding in each.findings))
    else:
        output.show(*(section for each in trials for section in pod_sections(state, each, output.width)))
    refused = _say_refusals(allocations)
    is_bad = refused or not all(each.admissible for each in trials)
    end([*asked_for_failures(state), *unjudged_errors(pods)], (), bad_news=is_bad)


def _for_resource(invocation: Invocation, trial: "Trial") -> None:
    from dpctl.actions.allocate.trial import try_allocate
    from dpctl.node.require import api_errors
    from dpctl.render.allocation import allocation_document, allocation_lines, finding_lines, response_lines

    with invocation.node() as settings:
        state, allocation = run_once(try_allocate(trial, settings))
    output, response = invocation.output, allocation.response
    if output.structured:
        output.show_document(allocation_document(state, allocation))
    elif output.format is Format.NAME:
        output.show_names(
            f"{resource_label(allocation.resource, allocation.socket)}/{device_id}"
            for device_id in allocation.device_ids
        )
        for finding in allocation.findings:
            note(f"{finding.message}.")
    else:
        output.show(
            allocation_lines(state, allocation, output.width),
            response_lines(response, output.width) if response else [],
            finding_lines(allocation.findings, output.width, checked=response is not None),
        )
    say(caveats_of(state, [each for each in state.resources if each.name == allocation.resource], with_usual=False))
    end(api_errors(state), (), bad_news=_say_refusals([allocation]))


def _say_refusals(allocations: Sequence[Allocation]) -> bool:
    errors = {each.error: each.pre_start_called for each in allocations if each.error}
    for error, at_start in errors.items():
        fate = "start no container" if at_start else "reject the pod with UnexpectedAdmissionError"
        complain(DpctlError(error, f"The kubelet would {fate}; see the plugin's log."))
    return bool(errors)


def _agree(devices: Sequence[Device]) -> bool:
    return True


def _confirm(devices: Sequence[Device]) -> bool:
    held = " A running pod holds some of them." if any(device.holders for device in devices) else ""
    warn(f"PreStartContainer may reset or reprogram {', '.join(device.id for device in devices)}.{held}")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
