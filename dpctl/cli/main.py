"""Assembles the commands, and turns every ending into an exit status."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer

from dpctl.cli.help import GROUPS, Command, Group
from dpctl.cli.options import for_any_node, with_shared_options
from dpctl.cli.outcome import Exit
from dpctl.cli.protocol import COMPLETE
from dpctl.errors import InvalidRequest, as_failure
from dpctl.render.output import complain, warn, write_text
from dpctl.version import __version__

_HELP = {"help_option_names": ["-h", "--help"]}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dpctl {__version__}")
        raise typer.Exit


@for_any_node
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """See a Kubernetes node's devices, who holds them and what is wrong.

    Start with `sudo dpctl doctor`, or `dpctl doctor --node NAME --debug-pod`.
    """


@for_any_node
def _checkpoint() -> None:
    """Read, verify, compare and repair the kubelet's state files."""


@for_any_node
def _describe() -> None:
    """Show all that is known of one job, pod or device."""


def _built(function: Callable[..., None], name: str, commands: Mapping[str, Any] | None = None) -> Any:
    """A command, or with `commands` a group of them."""
    app = typer.Typer(
        name=name,
        cls=Group,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings=_HELP,
    )
    register = app.command(name, cls=Command, context_settings=_HELP) if commands is None else app.callback()
    register(with_shared_options(function))
    built: Any = typer.main.get_command(app)
    if commands is not None:
        built.commands = commands
    return built


class _Commands(Mapping[str, Any]):
    """Each is imported and built when it is first wanted. All of them would take longer than a `list` does."""

    def __init__(self, *names: str, group: str = "") -> None:
        self._group = group
        self._commands: dict[str, Any] = dict.fromkeys(names)

    def __getitem__(self, name: str) -> Any:
        if self._commands[name] is not None:
            return self._commands[name]
        if name == "checkpoint":
            command = _built(_checkpoint, name, _Commands("inspect", "verify", "diff", "repair", group=name))
        elif name == "describe":
            command = _built(_describe, name, _Commands("job", "pod", "device"))
        else:
            is_namesake = (self._group, name) == ("checkpoint", "diff")
            module = import_module(f"dpctl.cli.{'checkpoint_diff' if is_namesake else name}_command")
            command = _built(getattr(module, "list_devices" if name == "list" else name), name)
        self._commands[name] = command
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._commands)

    def __len__(self) -> int:
        return len(self._commands)


def build_app() -> Any:
    return _built(_root, "dpctl", _Commands(*(name for names in GROUPS.values() for name in names)))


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
            if sys.argv[1:2] == [COMPLETE]:
                from dpctl.cli.completion_command import print_candidates

                print_candidates(build_app(), sys.argv[2:])
            else:
                build_app()(prog_name="dpctl")
        finally:
            write_text(sys.stdout, "")
    except BrokenPipeError:  # from help or the like: a command's own output never raises it
        return Exit.DONE
    except SystemExit as ending:
        # typer ends a broken pipe with 1, which here would mean bad news.
        return Exit.DONE if isinstance(ending.__context__, BrokenPipeError) else int(ending.code or 0)
    except Exception as error:
        # What it left half made, such as an event loop without its descriptors, would complain as it is freed.
        sys.unraisablehook = lambda _: None
        warnings.simplefilter("ignore")
        failure = as_failure(error)
    else:
        return Exit.DONE
    with contextlib.suppress(OSError):
        complain(failure)
    return Exit.USAGE if isinstance(failure, InvalidRequest) else Exit.UNANSWERED
