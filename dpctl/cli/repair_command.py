import signal
from dataclasses import replace
from typing import Annotated

import typer

from dpctl.cli.options import FileArgument, Invocation
from dpctl.cli.outcome import end_if_unanswered
from dpctl.cli.running import run_once
from dpctl.errors import InvalidRequest
from dpctl.render.output import Format, note, warn


def repair(
    invocation: Invocation,
    file: FileArgument = None,
    drop_pod: Annotated[
        list[str] | None,
        typer.Option(
            "--drop-pod", metavar="UID", help="Free this pod's devices, CPUs and memory. Stop it first; repeatable."
        ),
    ] = None,
    to: Annotated[
        str | None, typer.Option("--to", metavar="PATH", help="Write a copy here; a directory, without FILE.")
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Replace in place, after a backup. The kubelet must be stopped.")
    ] = False,
) -> None:
    """Make state files acceptable, keeping assignments.

    Signs a file after an edit, drops pods, converts old formats, and follows a change of the machine or the
    configuration. Without --to or --write it shows the difference and writes nothing.

    \b
    Examples:
      dpctl checkpoint repair
      dpctl checkpoint repair --drop-pod UID --write
      dpctl checkpoint repair edited.json --to signed.json
    """
    from dpctl.actions.capture import capture
    from dpctl.actions.repair import write_copies, write_in_place
    from dpctl.actions.state_files import verify_state_files
    from dpctl.checkpoint.files import pod_uids
    from dpctl.checkpoint.repair import rests_on_unseen_flags
    from dpctl.checkpoint.repair_plan import plan, pods_to_drop, sole_file
    from dpctl.render.repairs import repair_document, repair_lines
    from dpctl.render.state_files import owner_text
    from dpctl.subjects.kubelet.sources import KUBELET_VIEW
    from dpctl.subjects.kubelet.state_files import FOR_NEXT_START, next_start, pods_behind

    if write and (to is not None or file == "-" or invocation.settings.snapshot is not None):
        raise InvalidRequest("--write replaces a file in place", "Use --to PATH alone to write a copy.")
    if to in ("", "-"):
        raise InvalidRequest("--to needs the path of a new file or of a directory")
    with invocation.node() as settings:
        # Through `verify`, so that a file which was caught between two writes is not taken for a faulty one.
        (seen, raws, failures), target, _ = run_once(
            verify_state_files(settings, [] if file is None else [file], KUBELET_VIEW)
        )
        end_if_unanswered(failures)
        files = [sole_file(raw) for raw in raws]
        state, pods = pods_behind(seen, raws, files)
        drop = pods_to_drop(drop_pod or (), files, pods)
        repairs = [plan(raw, each, target, drop) for raw, each in zip(raws, files, strict=True)]
        own_settings = replace(settings, kubelet_version=None)
        overridden = write and settings.kubelet_version and any(each.after and each.raw.own_type for each in repairs)
        installed = None
        if overridden:
            installed = next_start(run_once(capture(own_settings, FOR_NEXT_START)), own_settings).version
        # The writes take moments, and belong together.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
        written = write_in_place(settings, seen.paths, repairs, target) if write else {}
        if to:
            written = write_copies(repairs, to, as_folder=file is None)
    output = invocation.output
    if output.structured:
        output.show_document(repair_document(repairs, written, state, pods))
    elif output.format is Format.NAME:
        output.show_names(each.raw.path for each in repairs if each.after)
    else:
        output.show(*(repair_lines(each, written.get(each.raw.path), pods, output.width) for each in repairs))
    for each in files:
        if rests_on_unseen_flags(each.contents, target):
            warn(
                f"{each.path} differs from the configuration's defaults, which a flag may override, so it keeps its "
                "own settings. To follow the configuration, name it with --kubelet-config."
            )
    if installed and target.version and installed[:2] != target.version[:2]:
        warn(f"the files are now for kubelet {target.version}, but {installed} is installed.")
    for uid in sorted(drop):
        if uid in pods and pods[uid].active is not False:
            warn(f"pod {owner_text(uid, None, pods)} may still run; what it has can then be given out again.")
    if any(each.contents.type == "dra" and drop & pod_uids(each.contents) for each in files):
        note("claims stay in the DRA state file, so that the kubelet can still unprepare them.")
    if any(each.after for each in repairs):
        if target.version is None:
            note("the kubelet's version is unknown, so each file keeps its format; --kubelet-version names it.")
        if target.machine is None and any(
            each.after and each.after.contents.type in ("cpu", "memory") for each in repairs
        ):
            note("the node's CPUs and memory cannot be seen from here; run `dpctl checkpoint verify` there too.")
        if not (write or to):
            in_place = "" if file == "-" or settings.snapshot is not None else " or, with the kubelet stopped, --write"
            note(f"nothing was written; add --to PATH{in_place}.")
