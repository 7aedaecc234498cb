"""Assembles the commands, and turns every ending into an exit status."""

import contextlib
import logging
import sys
from typing import Annotated

import typer

from dpctl import __version__
from dpctl.cli import (
    allocate_command,
    conform_command,
    diff_command,
    doctor_command,
    fit_command,
    inspect_command,
    list_command,
    metrics_command,
    plugins_command,
    repair_command,
    snapshot_command,
    topology_command,
    verify_command,
    watch_command,
)
from dpctl.cli.options import with_shared_options
from dpctl.cli.outcome import Exit
from dpctl.errors import DpctlError, InvalidRequest
from dpctl.render.output import complain, warn


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dpctl {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """See a Kubernetes node's devices, who holds them and what is changing, without disturbing the kubelet.

    \b
    Examples:
      sudo dpctl doctor
      sudo dpctl list
      dpctl --demo topology

    Options work before or after the command. Exit status: 0 done, 1 bad news, 2 wrong usage, 3 unanswered.
    """


def _checkpoint() -> None:
    """Read, verify, compare and repair state files."""


def build_app() -> typer.Typer:
    def group() -> typer.Typer:
        return typer.Typer(
            add_completion=False,
            no_args_is_help=True,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,
            context_settings={"help_option_names": ["-h", "--help"]},
        )

    app, checkpoint = group(), group()
    app.callback()(with_shared_options(_root))
    app.command("list")(with_shared_options(list_command.list_devices))
    for command in (
        plugins_command.plugins,
        watch_command.watch,
        allocate_command.allocate,
        topology_command.topology,
        fit_command.fit,
        doctor_command.doctor,
        snapshot_command.snapshot,
        conform_command.conform,
        metrics_command.metrics,
    ):
        app.command()(with_shared_options(command))
    checkpoint.callback()(with_shared_options(_checkpoint))
    for action in (inspect_command.inspect, verify_command.verify, diff_command.diff, repair_command.repair):
        checkpoint.command()(with_shared_options(action))
    app.add_typer(checkpoint, name="checkpoint")
    return app


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said:
            self._said.add(text)
            warn(text)


def run() -> int:
    logging.getLogger("dpctl").addHandler(_Warnings())
    try:
        try:
            build_app()(prog_name="dpctl")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        return Exit.DONE
    except SystemExit as ending:
        # typer ends a broken pipe with 1, which here would mean bad news.
        return Exit.DONE if isinstance(ending.__context__, BrokenPipeError) else int(ending.code or 0)
    except DpctlError as error:
        failure = error
    except OSError as error:
        where = f" on {error.filename}" if error.filename else ""
        failure = DpctlError(
            f"the system reported: {error.strerror or error}{where}", "Remove that cause and try again."
        )
    else:
        return Exit.DONE
    with contextlib.suppress(OSError):
        complain(failure)
    return Exit.USAGE if isinstance(failure, InvalidRequest) else Exit.UNANSWERED
