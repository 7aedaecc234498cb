"""The options that every command takes, before or after its name."""

import contextlib
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, TypeVar

import typer

from dpctl.errors import MAX_SNAPSHOT_BYTES, InvalidRequest, require_linux
from dpctl.model.advice import AIM, Aim
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import Version
from dpctl.render.output import Format, Output
from dpctl.settings import Settings
from dpctl.sim.scenarios import Scenario

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]*\.?[0-9]+)(ms|s|m|h|d)"
_LOCATIONS = ("plugin_dir", "kubelet_root", "kubelet_config", "host_root")
# Never --force or --direct: a forgotten variable must not lift a safety rule.
_FROM_ENVIRONMENT = (*_LOCATIONS, "kubelet_version", "socket", "node_name", "left_out", "log_of")
_FOR_ANY_NODE = set[Callable[..., None]]()
_FINDS_ITS_NODES = set[Callable[..., None]]()
_Command = TypeVar("_Command", bound=Callable[..., None])

ResourceArgument = Annotated[
    str | None,
    typer.Argument(metavar="[RESOURCE]", help="A resource such as nvidia.com/gpu, or just gpu.", show_default=False),
]


FileArgument = Annotated[
    str | None,
    typer.Argument(metavar="[FILE]", help="A state file, or - for standard input. Default: all of this node's."),
]


IgnoreOption = Annotated[
    list[str] | None,
    typer.Option(metavar="CODE", help="Leave out this code, or with CODE=SUBJECT one finding; repeatable."),
]
IgnoreTroubleOption = Annotated[
    list[str] | None,
    typer.Option(metavar="CODE", help="Do not count this code of doctor's, or CODE=SUBJECT, as trouble; repeatable."),
]
ExpectOption = Annotated[
    list[str] | None,
    typer.Option(metavar="RESOURCE=N", help="It is an error if fewer than N devices are healthy; repeatable."),
]


def ignored_codes(given: Iterable[str]) -> list[str]:
    """Each is a code, several with commas, or CODE=SUBJECT."""
    from dpctl.judge.catalogue import check_ignored

    ignored = []
    for each in given:
        ignored += [each] if "=" in each else each.split(",")
    check_ignored(ignored)
    return ignored


def seconds(text: str) -> float:
    """A duration as kubectl takes it, such as 500ms or 1m30s; a bare number is seconds."""
    spelled = text if text[-1:].isalpha() else f"{text}s"
    total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, spelled))
    if not re.fullmatch(f"(?:{_PART})+", spelled) or not 0.001 <= total < 1e8:
        raise typer.BadParameter(f"{text!r} is not a positive duration such as 500ms, 5s or 1m30s")
    return total


def period(text: str) -> float:
    """A duration for which a bare number could as well mean hours."""
    if not text[-1:].isalpha():
        raise typer.BadParameter(f"{text!r} has no unit; give one such as 30m, 12h or 2d")
    return seconds(text)


def expectations(given: Iterable[str]) -> dict[str, int]:
    """By resource, the N of each RESOURCE=N."""
    expected = {}
    for text in (part.strip() for each in given for part in each.split(",")):
        if not (match := re.fullmatch(r"([^=\s]+)\s*=\s*([0-9]{1,9})", text)):
            raise InvalidRequest(f"--expect {text!r} is not RESOURCE=N", "Give one such as nvidia.com/gpu=8.")
        expected[match[1]] = int(match[2])
    return expected


def snapshot_on_stdin() -> bytes:
    return sys.stdin.buffer.read(MAX_SNAPSHOT_BYTES + 1) if sys.stdin else b""


def _text(flag: str, metavar: str, text: str) -> Any:
    return Annotated[str | None, typer.Option(flag, metavar=metavar, help=text)]


def _switch(flag: str, text: str) -> Any:
    return Annotated[bool, typer.Option(flag, help=text)]


_SHARED = {
    "output": Annotated[
        Format | None, typer.Option("--output", "-o", metavar="FORMAT", help="table, wide, json, yaml or name.")
    ],
    "no_headers": _switch("--no-headers", "Print the main table's rows alone."),
    "demo": _switch("--demo", "Use a simulated GPU node; needs no root."),
    "scenario": Annotated[
        Scenario | None,
        typer.Option(
            "--scenario", metavar="NAME", help="The demo's fault, such as xid or dead-plugin. A wrong name lists all."
        ),
    ],
    "snapshot": Annotated[
        list[str] | None,
        typer.Option(
            "--from", metavar="FILE", help="Read this snapshot or kernel log, or -. A folder, or several, are a fleet."
        ),
    ],
    "socket": _text(
        "--socket", "PATH", "Ask this one plugin: a path, a unix:// address or a name in the plugin directory."
    ),
    "direct": _switch("--direct", "Ask the plugins for their own lists too. Refused for those that it would harm."),
    "api": _switch("--api", "Ask the API server too, through kubectl. --node implies it."),
    "smi": _switch("--smi", "Ask nvidia-smi too, for ECC, remapped rows, slowdowns and the fabric."),
    "force": _switch("--force", "Make a call that dpctl refuses as harmful, for one named resource or socket."),
    "timeout": Annotated[
        float | None,
        typer.Option(
            "--timeout",
            metavar="TIME",
            parser=seconds,
            help="How long to wait for each call or file. Default: 5s, or 30s for Allocate.",
        ),
    ],
    "host_root": _text("--host-root", "DIR", "Where the host's / is mounted, such as /host."),
    "plugin_dir": _text("--plugin-dir", "DIR", "Its plugins' sockets. Default: /var/lib/kubelet/device-plugins."),
    "kubelet_root": _text("--kubelet-root", "DIR", "Its --root-dir. Default: the running kubelet's."),
    "kubelet_config": Annotated[
        list[str] | None,
        typer.Option(
            "--kubelet-config",
            metavar="FILE",
            help="Its configuration, or a folder of drop-ins; repeatable. Default: the node's own.",
        ),
    ],
    "kubelet_version": _text("--kubelet-version", "X.Y", "Its version. Default: the running kubelet's."),
}

_REMOTE = {
    "nodes": Annotated[
        list[str] | None, typer.Option("--node", metavar="NAME", help="Ask this node, through kubectl; repeatable.")
    ],
    "all_nodes": _switch("--all-nodes", "Ask every node, through kubectl."),
    "selector": Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="SELECTOR", help="With --all-nodes, only those with these labels."),
    ],
    "debug_pod": _switch("--debug-pod", "Reach them through a short-lived privileged pod, with nothing installed."),
    "image": _text(
        "--image", "IMAGE", "For --debug-pod, with Python 3.11+. Default: DPCTL_IMAGE, or python:3.13-slim."
    ),
    "context": _text("--context", "NAME", "The context for kubectl."),
    "kubeconfig": _text("--kubeconfig", "FILE", "The kubeconfig for kubectl."),
    "daemonset_namespace": _text("--daemonset-namespace", "NAME", "Where dpctl's pods are. Default: kube-system."),
    "concurrency": Annotated[
        int | None, typer.Option("--concurrency", metavar="N", min=1, max=256, help="Nodes at a time. Default: 32.")
    ],
    "node_timeout": Annotated[
        float | None,
        typer.Option(
            "--node-timeout", metavar="TIME", parser=seconds, help="How long to wait for each node. Default: 30s."
        ),
    ],
}
_NOT_REMOTE = {
    **dict.fromkeys(("host_root", "scenario"), "Leave it out."),
    "force": "A refusal can be overridden only on the node itself.",
}
_NOT_FOR_THE_DAEMON_SET = {
    **dict.fromkeys(("plugin_dir", "kubelet_root"), "Give it to `dpctl manifest`, or add --debug-pod."),
    "smi": "The DaemonSet's pod may open no GPU. Add --debug-pod, or run it on the node itself.",
}


class Remote(NamedTuple):
    """Other nodes in place of this one: those named, or else all that the selector selects."""

    nodes: tuple[str, ...] = ()
    selector: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    daemonset_namespace: str | None = None
    concurrency: int | None = None
    node_timeout: float | None = None
    debug_pod: bool = False
    image: str | None = None
    # For a debug pod: where the kubelet's files are, by the names of the settings, and how many seconds it is used.
    places: tuple[tuple[str, str], ...] = ()
    runs_for: float = 0
    # The files and folders that stand in for the cluster.
    saved: tuple[str, ...] = ()
    # The name and namespace of a pod. If the API server knows its node, no other is asked.
    with_pod: tuple[str, str | None] | None = None

    @property
    def is_one(self) -> bool:
        return len(self.nodes) == 1


@frozen
class Invocation:
    settings: Settings
    output: Output
    # None without --demo.
    scenario: Scenario | None
    remote: Remote | None = None

    @property
    def among_nodes(self) -> bool:
        return self.remote is not None and not self.remote.is_one

    @property
    def in_full(self) -> bool:
        """Whether each node gets a whole report, rather than rows in a table."""
        return not self.among_nodes or self.output.wide

    @property
    def at_a_glance(self) -> bool:
        """Whether a person reads of several nodes, and so gets totals and what differs. A pipe gets every row."""
        output = self.output
        return self.among_nodes and output.format is Format.TABLE and output.headers and output.width is not None

    @contextlib.contextmanager
    def node(self, *, lively: bool = False) -> Iterator[Settings]:
        """The settings of the node to look at, which for --demo exists only inside the block."""
        if self.scenario is None:
            yield self.settings
            return
        require_linux("the demo")
        from dpctl.sim.demo import demo_node

        with demo_node(self.settings, self.scenario, lively=lively) as settings:
            yield settings


def for_any_node(command: _Command) -> _Command:
    """Marks a command, or a group, that takes --node and --all-nodes."""
    _FOR_ANY_NODE.add(command)
    return command


def finds_its_nodes(command: _Command) -> _Command:
    """Marks a command that always asks the cluster, and so takes the options for reaching nodes."""
    _FINDS_ITS_NODES.add(command)
    return for_any_node(command)


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options to a command or a group. A parameter `invocation` gets all that were given."""
    own = inspect.signature(command).parameters
    options = _SHARED | _REMOTE if command in _FOR_ANY_NODE else _SHARED

    @functools.wraps(command)
    def wrapper(parse_context: typer.Context, **values: Any) -> None:
        given = parse_context.ensure_object(dict)
        for name in options:
            if (value := values.pop(name)) not in (None, False, []):
                given[name] = given[name] + value if isinstance(given.get(name), list) else value
        if "invocation" in own:
            if astray := [name for name in given if name not in options]:
                cause = f"{parse_context.info_name} does not take {_flag(astray[0])}"
                raise InvalidRequest(cause, "Leave it out, or run the command on that node.")
            if command in _FINDS_ITS_NODES:
                if clash := [name for name in ("nodes", "selector", "snapshot", "scenario") if name in given]:
                    cause = (
                        f"{parse_context.info_name} finds its nodes in the cluster, so {_flag(clash[0])} has no meaning"
                    )
                    raise InvalidRequest(cause, "Leave it out.")
                given["all_nodes"] = True
            values["invocation"] = invocation = _invocation(given)
            if invocation.remote and command not in _FOR_ANY_NODE:
                raise InvalidRequest(f"{parse_context.info_name} reads one node", "Give --from one file.")
            AIM.set(_aim(given, invocation))
            if invocation.settings.api:
                from dpctl.cli.running import end_kubectl_at_signals

                end_kubectl_at_signals()
        command(**values)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter("parse_context", keyword, annotation=typer.Context),
        *(parameter.replace(kind=keyword) for name, parameter in own.items() if name != "invocation"),
        *(
            inspect.Parameter(name, keyword, annotation=kind, default=False if kind.__origin__ is bool else None)
            for name, kind in options.items()
        ),
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _invocation(given: dict[str, Any]) -> Invocation:
    values = dict(given)
    output = Output(values.pop("output", Format.TABLE), headers=not values.pop("no_headers", False))
    if empty := [name for name, value in values.items() if value == "" or (isinstance(value, list) and "" in value)]:
        raise InvalidRequest(f"{_flag(empty[0])} is empty", "Give it a value, or leave it out.")
    remote, demo = _remote(values), values.pop("demo", False)
    if "snapshot" in values:
        values["snapshot"] = values["snapshot"][0]
    if scenario := values.pop("scenario", Scenario.HELD_FAULT if demo else None):
        if "smi" in values:
            raise InvalidRequest("the demo has no nvidia-smi", "Leave out --smi; it works on a real node.")
        if "api" in values:
            raise InvalidRequest("the demo has no API server", "Leave out --api; it works on a real node.")
        if clash := [name for name in (*_LOCATIONS, "snapshot", "debug_pod") if name in given]:
            raise InvalidRequest(f"--demo makes its own node, so {_flag(clash[0])} has no meaning", "Leave one out.")
    elif values.get("snapshot") == "-":
        values["snapshot"] = snapshot_on_stdin()
    elif "snapshot" not in values and remote is None:
        values = {
            name: text for name in _FROM_ENVIRONMENT if (text := os.environ.get(f"DPCTL_{name.upper()}"))
        } | values
    if values.get("force") and "socket" not in given:
        values.pop("socket", None)  # a variable does not count as naming what to force
    if paths := values.get("kubelet_config"):
        # The variable separates its paths as PATH does.
        values["kubelet_config"] = tuple(paths.split(":") if isinstance(paths, str) else paths)
    if "left_out" in values:
        values["left_out"] = tuple(values["left_out"].split(","))
    if "kubelet_version" in values:
        if (version := Version.find(values["kubelet_version"])) is None:
            raise InvalidRequest(
                f"{values['kubelet_version']!r} is not a kubelet version", "Give one such as 1.34 or v1.34.3."
            )
        values["kubelet_version"] = version
    return Invocation(Settings(**values), output, scenario, remote)


def _aim(given: dict[str, Any], invocation: Invocation) -> Aim:
    """What a variable gave holds for the next command too."""

    def options(*names: str) -> list[tuple[str, str]]:
        return [(_flag(name), given[name]) for name in names if name in given]

    remote, snapshot = invocation.remote, invocation.settings.snapshot
    return Aim(
        cluster=options("context", "kubeconfig"),
        places=options("host_root", "plugin_dir", "kubelet_root"),
        pods=[*options("daemonset_namespace", "image"), *([("--debug-pod", "")] if "debug_pod" in given else [])],
        node=remote.nodes[0] if remote and remote.is_one else None,
        snapshot=snapshot if isinstance(snapshot, str) else None,
    )


def _remote(values: dict[str, Any]) -> Remote | None:
    """Takes its options out of `values`."""
    own = {name: values.pop(name) for name in _REMOTE if name in values}
    everywhere = own.pop("all_nodes", False)
    names = tuple(
        dict.fromkeys(name.strip().removeprefix("node/") for each in own.pop("nodes", ()) for name in each.split(","))
    )
    files = tuple(dict.fromkeys(values.get("snapshot", ())))
    if not (names or everywhere or files[1:] or any(map(os.path.isdir, files))):
        if "api" in values:
            values.update({name: own.pop(name) for name in ("context", "kubeconfig") if name in own})
        if own:
            raise InvalidRequest(f"{_flag(next(iter(own)))} is for other nodes", "Add --all-nodes or --node NAME.")
        return None
    if names and (everywhere or "selector" in own):
        raise InvalidRequest("--node names the nodes itself", "Leave out --all-nodes and -l.")
    if files:
        return _saved_fleet(names, files, own, values)
    if odd := [name for name in names if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name)]:
        raise InvalidRequest(f"{odd[0]!r} is not a node's name", "`kubectl get nodes` lists them.")
    if "image" in own and "debug_pod" not in own:
        raise InvalidRequest("--image is that of a debug pod", "Add --debug-pod.")
    for name, advice in (_NOT_REMOTE | ({} if "debug_pod" in own else _NOT_FOR_THE_DAEMON_SET)).items():
        if name in values:
            raise InvalidRequest(f"{_flag(name)} does not work with --node or --all-nodes", advice)
    values.pop("api", None)
    own["places"] = tuple((name, values.pop(name)) for name in ("plugin_dir", "kubelet_root") if name in values)
    for name in ("daemonset_namespace", "image"):
        own.setdefault(name, os.environ.get(f"DPCTL_{name.upper()}"))
    return Remote(names, **own)


def _saved_fleet(names: tuple[str, ...], files: tuple[str, ...], own: dict[str, Any], values: dict[str, Any]) -> Remote:
    if "-" in files:
        raise InvalidRequest("standard input holds one node, and no fleet", "Give --from - alone, or give files.")
    if clash := [*own, *(name for name in ("api", "host_root", "plugin_dir", "kubelet_root") if name in values)]:
        raise InvalidRequest(f"--from reads no cluster, so {_flag(clash[0])} has no meaning", "Leave one out.")
    del values["snapshot"]
    return Remote(names, saved=files)


def _flag(name: str) -> str:
    return {"snapshot": "--from", "nodes": "--node"}.get(name, f"--{name.replace('_', '-')}")


def ignoring(invocation: Invocation, given: Iterable[str] | None) -> Invocation:
    return (
        replace(invocation, settings=replace(invocation.settings, ignore=ignored_codes(given))) if given else invocation
    )
