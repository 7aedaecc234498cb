"""How the kubelet is started: its flags, and so its configuration's files. A running one says; a stopped one cannot."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import NamedTuple

from dpctl.capture import try_read
from dpctl.errors import DpctlError, NotFound
from dpctl.files import names_if_readable, text_if_readable
from dpctl.model.distributions import DEFAULT_ROOT, DISTRIBUTIONS, KUBEADM, KUBELET_SERVICE, Distribution
from dpctl.model.frozen import frozen
from dpctl.model.plugins import Process
from dpctl.reading.host import Host
from dpctl.subjects.kubelet.read.process import absolute_for, command_line, parse_flags, values_of
from dpctl.subjects.kubelet.read.systemd import Service, command_of, find_service, read_variables, split, with_variables
from dpctl.text.decoding import decode_text
from dpctl.text.mapping import load_mapping

_FLAG_VARIABLE = re.compile(r"\w*KUBELET\w*(?:ARGS|OPTS|FLAGS)")


@frozen
class Startup:
    flags: Mapping[str, str] = field(default_factory=dict)
    file: str | None = None
    drop_ins: tuple[str, ...] = ()
    built_in: Mapping[str, object] = field(default_factory=dict)
    # Whether anything was found at all, and whether `flags` are certainly all that there are.
    found: bool = False
    flags_known: bool = False
    # What could not be read of it.
    gaps: tuple[str, ...] = ()
    # Set if it was chosen among several installations by little more than the age of their files.
    doubt: str | None = None
    # The binaries that it may run, the likeliest first.
    programs: tuple[str, ...] = ()


def from_command_line(pid: int | None, words: Sequence[str]) -> Startup:
    """`pid` is the process that has these words, if one runs."""
    flags = parse_flags(words)
    file, folder = (absolute_for(pid, flags[name]) if flags.get(name) else None for name in ("config", "config-dir"))
    program = next((word for word in words if word.startswith("/") and word.endswith("/kubelet")), None)
    programs = (program,) if program else _all_programs()
    return Startup(flags, file, (folder,) if folder else (), found=True, flags_known=True, programs=programs)


def from_installation(host: Host, root: str | None, process: Process | None, *, is_the_nodes_own: bool) -> Startup:
    """For a kubelet that is stopped, out of sight, or built into `process`.

    Unless it `is_the_nodes_own`, it is a second kubelet or a copied folder, of which the host's files say nothing.
    """
    own = _kubeadm_in(root or DEFAULT_ROOT)
    distributions = [own, *DISTRIBUTIONS[1:]] if is_the_nodes_own else [replace(own, services=())]
    names = dict.fromkeys(name for distribution in distributions for name in distribution.services)
    services = {name: try_read(partial(find_service, host, name)) for name in names}
    candidates = []
    for distribution in distributions:
        installed = [service for name in distribution.services if (service := services[name].value)]
        service = max(installed, key=lambda each: each.enabled, default=None)
        if candidate := _candidate(host, distribution, service, root, process):
            candidates.append(candidate)
    if not candidates:
        return Startup(programs=_all_programs())
    best, *rivals = sorted(candidates, key=lambda each: each.rank, reverse=True)
    startup = _read(host, best, process)
    gaps = [error.cause for name in best.distribution.services if (error := services[name].error)]
    startup = replace(startup, gaps=(*startup.gaps, *gaps))
    # A kubelet.service that was read in full names the files itself, whichever distribution's they are.
    if startup.flags_known and best.distribution.services == (KUBELET_SERVICE,):
        rivals = [each for each in rivals if each.service != best.service]
    if rival := next((each for each in rivals if each.could_be_in_use_instead_of(best)), None):
        both = f"{best.distribution.name} and {rival.distribution.name}"
        return replace(startup, doubt=f"this node has files of both {both}, and nothing shows which is in use")
    return startup


class _Candidate(NamedTuple):
    distribution: Distribution
    service: Service | None
    file: str | None
    # Whether it is the process that runs, whether its service is enabled and is there, and whether it has this root.
    proof: tuple[bool, bool, bool, bool]
    # Whether it has files of its own beyond a bare config.yaml, which anything may have left in the kubelet's root.
    has_own_files: bool
    modified: float

    @property
    def rank(self) -> tuple[object, ...]:
        return self.proof, self.has_own_files, self.modified

    def could_be_in_use_instead_of(self, other: "_Candidate") -> bool:
        return self.proof == other.proof and (self.has_own_files or self.modified >= other.modified)


def _kubeadm_in(root: str) -> Distribution:
    def moved(paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(path.replace(DEFAULT_ROOT, root.rstrip("/"), 1) for path in paths)

    return replace(KUBEADM, files=moved(KUBEADM.files), variable_files=moved(KUBEADM.variable_files))


def _candidate(
    host: Host, distribution: Distribution, service: Service | None, root: str | None, process: Process | None
) -> _Candidate | None:
    """None if nothing of it is here."""
    is_kubeadm = distribution.name == KUBEADM.name
    file = next((path for path in distribution.files if host.stat(path) and not _is_kubeconfig(host, path)), None)
    drop_ins = [
        f"{folder}/{name}" for folder in distribution.drop_ins for name in names_if_readable(host, folder) or ()
    ]
    others = [distribution.arguments_file, distribution.rancher_file]
    if is_kubeadm:
        others.append(distribution.variable_files[0])
    times = {path: status.st_mtime for path in (file, *drop_ins, *others) if path and (status := host.stat(path))}
    is_running = bool(process and distribution.process and (process.name or "").startswith(distribution.process))
    # Several distributions call their service kubelet.service, so alone it stands for the plainest of them.
    has_own_service = service is not None and (service.name != KUBELET_SERVICE or is_kubeadm)
    if not (times or is_running or has_own_service):
        return None
    has_root = distribution.root != DEFAULT_ROOT and root == distribution.root
    proof = is_running, bool(service and service.enabled), service is not None, has_root
    has_own_files = bool(times.keys() - {file}) if is_kubeadm else bool(times)
    return _Candidate(distribution, service, file, proof, has_own_files, max(times.values(), default=0))


def _is_kubeconfig(host: Host, path: str) -> bool:
    return path.endswith(".conf") and "KubeletConfiguration" not in (text_if_readable(host, path) or "")


def _read(host: Host, candidate: _Candidate, process: Process | None) -> Startup:
    distribution, service = candidate.distribution, candidate.service
    command: list[str] = []
    words: list[str] = []
    gaps = []
    try:
        command = command_of(host, service) if service else []
    except DpctlError as error:
        gaps.append(error.cause)
    is_kubelet_service = service is not None and service.name == KUBELET_SERVICE
    if is_kubelet_service and any(os.path.basename(word) == "kubelet" for word in command[:2]):
        return from_command_line(None, command)
    if process and candidate.proof[0]:
        command = [*command, *command_line(process.pid)]
    try:
        words = list(_flag_words(host, distribution, command))
    except DpctlError as error:
        gaps.append(error.cause)
    named = from_command_line(None, words)
    # These pass the kubelet just what their own files and service say.
    flags_known = bool(distribution.arguments_file or (distribution.rancher_file and command))
    folders = [folder for folder in distribution.drop_ins if host.is_missing(folder) is not True]
    return Startup(
        named.flags,
        named.file or candidate.file,
        tuple(dict.fromkeys([*folders, *named.drop_ins])),
        distribution.built_in,
        found=bool(named.file or candidate.file or folders or words or flags_known),
        flags_known=flags_known and not gaps,
        gaps=tuple(gaps),
        programs=distribution.programs,
    )


def _flag_words(host: Host, distribution: Distribution, command: Sequence[str]) -> Iterator[str]:
    for path in filter(host.stat, distribution.variable_files):
        for name, value in read_variables(host, path).items():
            if _FLAG_VARIABLE.fullmatch(name):
                yield from split(value, path)
    if listed_in := next(iter(values_of("kubelet-args-file", command)), distribution.arguments_file):
        for line in decode_text(host.read(listed_in)).split("\n"):
            if not line.lstrip().startswith("#"):
                yield from split(with_variables(line, distribution.variables), listed_in)
    passed = values_of(distribution.passing_option, command) if distribution.passing_option else []
    if distribution.rancher_file:
        listed = _rancher_arguments(host, distribution.rancher_file)
        yield from (f"--{argument.lstrip('-')}" for argument in (*listed, *passed))
    else:
        yield from (word for arguments in passed for word in split(arguments, distribution.name))


def _rancher_arguments(host: Host, main: str) -> list[str]:
    """A later file's `kubelet-arg` replaces the list, and its `kubelet-arg+` adds to it."""
    paths = [main] if host.is_missing(main) is not True else []
    with contextlib.suppress(NotFound):
        paths += [f"{main}.d/{name}" for name in host.names_in(f"{main}.d") if name.endswith((".yaml", ".yml"))]
    arguments: list[str] = []
    for path in paths:
        data = host.read(path)
        if not re.search(r"^[^#\n]*kubelet-arg", decode_text(data), re.MULTILINE):
            continue  # it may well be empty, or all comments
        for key, value in load_mapping(data, path).items():
            if key in ("kubelet-arg", "kubelet-arg+"):
                values = value if isinstance(value, list) else [value]
                listed = [str(each) for each in values if each]
                arguments = [*arguments, *listed] if key.endswith("+") else listed
    return arguments


def _all_programs() -> tuple[str, ...]:
    programs = (path for distribution in DISTRIBUTIONS for path in distribution.programs if path.endswith("/kubelet"))
    return tuple(dict.fromkeys(programs))
