"""The layout of --help. Every command takes all the shared options, and names those that bear on it."""

import os
import shlex
import textwrap
from collections.abc import Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

from dpctl.errors import InvalidRequest

GROUPS = {
    "Find what is wrong": ("doctor", "describe", "events", "fit", "diff"),
    "See devices and plugins": ("list", "watch", "plugins", "topology", "allocate", "checkpoint"),
    "Save, monitor and set up": ("snapshot", "metrics", "manifest", "completion", "conform", "options"),
}
_OUTPUT = ("output", "no_headers")
_WHICH_NODE = ("nodes", "all_nodes", "selector", "debug_pod", "snapshot", "demo", "scenario")
_KUBECTL = ("image", "context", "kubeconfig", "daemonset_namespace", "concurrency", "node_timeout")
_PLUGINS = ("direct", "socket", "force")
_PLACES = ("host_root", "plugin_dir", "kubelet_root", "kubelet_config", "kubelet_version")
_SECTIONS = {
    "Output": _OUTPUT,
    "Which node (default: this one)": _WHICH_NODE,
    "What to ask": ("api", "smi", *_PLUGINS, "timeout"),
    "Reaching other nodes": _KUBECTL,
    "Where the kubelet is": _PLACES,
}
_IN_ORDER = [name for names in _SECTIONS.values() for name in names]
_SHARED = frozenset(_IN_ORDER)
_FILES_ONLY = ("api", "smi", *_PLUGINS)
# By the last word of a command, the shared options that do nothing for it.
_IDLE = {
    "list": (),
    "watch": ("snapshot", "no_headers"),
    "plugins": ("direct", "force", "smi"),
    "events": (*_PLUGINS, "api", "smi"),
    "allocate": ("snapshot", "api", "all_nodes", "selector", "concurrency", "no_headers"),
    "snapshot": _OUTPUT,
    "metrics": (*_OUTPUT, "force"),
    "device": ("no_headers", "force"),
    "job": ("nodes", "all_nodes", "selector", "snapshot", "scenario", "api", *_PLUGINS, *_PLACES),
    "pod": ("no_headers", "force"),
    "inspect": (*_FILES_ONLY, "kubelet_version"),
    "verify": _FILES_ONLY,
    "repair": _FILES_ONLY,
    "checkpoint diff": (*_FILES_ONLY, "kubelet_version", "no_headers"),
    "diff": _SHARED - {*_OUTPUT, "direct"},
    "conform": _SHARED - {"output", "demo", "timeout", "plugin_dir"},
    "manifest": _SHARED - {"output", "plugin_dir", "kubelet_root", "kubelet_config"},
    "completion": _SHARED,
    "options": _SHARED,
}


class Command(TyperCommand):
    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Says which option a stray word may belong to."""
        takes_files = any(each.param_type_name == "argument" and each.name in ("file", "files") for each in self.params)
        stray = super().parse_args(ctx, args if takes_files else _with_from_for_each(args))
        if stray and not ctx.resilient_parsing:
            word, names = shlex.quote(stray[0]), {each.name for each in self.params}
            advice = [f"For a manifest, give -f {word}."] if "files" in names else []
            advice += [f"For another node, give --node {word}."] if "nodes" in names else []
            raise InvalidRequest(f"{self.name} has no place for {word}", " ".join([*advice, "--help has the rest."]))
        return stray

    def format_options(self, ctx: Any, formatter: Any) -> None:
        own_name = f"{ctx.parent.info_name} {self.name}"
        idle = _IDLE.get(own_name, _IDLE.get(self.name or "", ()))
        shown = [each for each in self.get_params(ctx) if each.name not in idle]
        arguments = [each for each in shown if each.param_type_name == "argument"]
        _section("Arguments", arguments, ctx, formatter)
        own = [each for each in shown if each not in arguments and each.name not in (*_SHARED, "help")]
        _section("Options", own, ctx, formatter)
        flags = [
            each.opts[-1] if each.name == "output" else each.opts[0]
            for name in _IN_ORDER
            for each in shown
            if each.name == name
        ]
        if flags:
            formatter.write_paragraph()
            lines = textwrap.wrap(
                f"Shared, see `dpctl options`: {' '.join(flags)}",
                formatter.width,
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
            formatter.write("\n".join(lines) + "\n")


def _with_from_for_each(words: Sequence[str]) -> list[str]:
    """The shell turns `--from saved/*.json` into one option and many words."""
    given: list[str] = []
    for word in words:
        if given[-2:-1] == ["--from"] and "." in word and os.path.isfile(word):
            given.append("--from")
        given.append(word)
    return given


class Group(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = {"Commands": tuple(self.commands)} if ctx.parent else GROUPS
        widest = max(map(len, self.commands))
        for title, names in groups.items():
            rows = [(name.ljust(widest), self.commands[name].get_short_help_str(formatter.width)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)
        names = () if ctx.parent else ("nodes", "debug_pod", "demo", "version")
        options = [each for name in names for each in self.get_params(ctx) if each.name == name]
        _section("Options, before or after the command", options, ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text(
            f"`{ctx.command_path} COMMAND --help` has examples. `dpctl options` has the shared options."
        )
        if not ctx.parent:
            formatter.write_text("Exit status: 0 done, 1 bad news, 2 wrong usage, 3 could not find out.")


def _section(title: str, parameters: Sequence[Any], ctx: Any, formatter: Any) -> None:
    if rows := [row for each in parameters if (row := each.get_help_record(ctx))]:
        with formatter.section(title):
            formatter.write_dl(rows)


def shared_options_text(ctx: Any) -> str:
    """`ctx` is that of the root, which takes them all."""
    formatter = ctx.make_formatter()
    formatter.write_text("Every command that has a use for one of these takes it, before or after its name.")
    for title, names in _SECTIONS.items():
        _section(title, [each for name in names for each in ctx.command.params if each.name == name], ctx, formatter)
    return str(formatter.getvalue())
