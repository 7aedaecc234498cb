from typing import Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import caveats_of
from dpctl.cli.options import Invocation, for_any_node
from dpctl.cli.report import Report, Result, named
from dpctl.render.output import Format
from dpctl.settings import Settings


@for_any_node
def device(
    invocation: Invocation,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A GPU's number, a PCI address, an ID or its start, a UUID, a path in /dev or an interface.",
            show_default=False,
        ),
    ],
) -> None:
    """Show all that is known of one physical device.

    What and where it is, what the hardware, its plugin and the kubelet each say, who holds it, its faults, and
    doctor's findings about it. -o wide adds what a vendor asks for. Exits 1 if one of those is a warning or an error.

    \b
    Examples:
      sudo dpctl describe device 3
      sudo dpctl describe device 2a:00
      dpctl describe device /dev/nvidia1 --node node7
    """
    from dpctl.actions.describe import describe_device
    from dpctl.node.require import api_errors
    from dpctl.render.describe_device import device_description_document, device_sections

    output = invocation.output

    async def ask(settings: Settings) -> Report:
        described = await describe_device(name, settings)
        state, found = described.state, described.device
        if output.structured:
            result = Result(device_description_document(described))
        elif output.format is Format.NAME:
            names = [f"{each.resource}/{each.id}" if each.resource else each.id for each in found.entries]
            result = Result(names=[named(settings, each) for each in names or [found.name]])
        else:
            result = Result(sections=device_sections(described, output))
        resources = [resource for resource in state.resources if resource.name in found.resources]
        notes = [] if described.is_from_a_log else caveats_of(state, resources, with_usual=output.wide)
        diagnosis = described.diagnosis
        return Report(result, notes, api_errors(state), diagnosis.is_grave, unchecked=diagnosis.coverage.failures)

    answer(invocation, ask)
