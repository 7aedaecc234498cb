"""Shell completion. The shells' scripts and kubectl all call `dpctl __complete WORD...`, in kubectl's convention."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, Any

import typer

from dpctl.cli.protocol import COMPLETE
from dpctl.cli.running import run_once
from dpctl.errors import DpctlError
from dpctl.model.kubelet import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES

# The last line of an answer: whether the shell should offer files in its place.
_FILES, _NO_FILES = ":0", ":4"
_PATHS = ("FILE", "DIR", "PATH", "[FILE]", "A", "B")
# A name from a node that the shell would have to quote is not offered.
_PLAIN = re.compile(r"[\w./@+=,-]+", re.ASCII)
# Seconds that a key press waits for a file.
_PATIENCE = 0.5


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


_SCRIPTS = {
    Shell.BASH: f"""_dpctl() {{
    local lines
    mapfile -t lines < <("${{1/#\\~/$HOME}}" {COMPLETE} "${{COMP_WORDS[@]:1:COMP_CWORD}}" 2> /dev/null)
    COMPREPLY=("${{lines[@]:0:${{#lines[@]}} ? ${{#lines[@]}} - 1 : 0}}")
    if [[ ${{lines[*]: -1}} == {_FILES} ]]; then compopt -o default; fi
}}
complete -F _dpctl dpctl dpctl.pyz""",
    Shell.ZSH: f"""#compdef dpctl dpctl.pyz
_dpctl() {{
    local -a lines=("${{(@f)$(${{~words[1]}} {COMPLETE} "${{(@)words[2,CURRENT]}}" 2> /dev/null)}}")
    if [[ $lines[-1] == {_FILES} ]]; then compset -P '--*='; _files; else compadd -- "${{(@)lines[1,-2]}}"; fi
}}
if [[ $funcstack[1] == _dpctl ]]; then _dpctl; else compdef _dpctl dpctl dpctl.pyz; fi""",
    Shell.FISH: f"""function __dpctl
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    set -l lines ($words[1] {COMPLETE} $words[2..] "$word" 2> /dev/null)
    if test "$lines[-1]" = {_FILES}
        __fish_complete_path "$word"
    else
        string match -v {_NO_FILES} -- $lines
    end
end
complete -c dpctl -c dpctl.pyz -f -a '(__dpctl)'""",
}


def completion(shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="bash, zsh or fish.")]) -> None:
    """Print a script that completes commands, resources and sockets.

    \b
    Examples:
      source <(dpctl completion bash)
      dpctl completion fish | source
    """
    print(_SCRIPTS[shell])


def print_candidates(root: Any, words: Sequence[str]) -> None:
    """The last word is the one to complete."""
    *before, word = words or [""]
    lead = ""
    if word == "=":  # bash makes a word of it
        word = ""
    elif word.startswith("--") and "=" in word:
        option, _, word = word.partition("=")
        before, lead = [*before, option], f"{option}="
    command, given, parameter = _follow(root, before)
    if parameter is None and word.startswith("-"):
        found: Iterable[str] | None = [*(flag for each in _options(command) for flag in each.opts), "--help"]
    elif parameter is None and hasattr(command, "commands"):
        found = command.commands
    else:
        arguments = (each for each in command.params if each not in _options(command) and each.name not in given)
        parameter = parameter or next(arguments, None)
        found = _values(parameter, given, word) if parameter else ()
    for text in found or ():
        if text.startswith(word) and _PLAIN.fullmatch(text):
            print(lead + text)
    print(_FILES if found is None else _NO_FILES)


def _options(command: Any) -> list[Any]:
    return [each for each in command.params if each.param_type_name == "option"]


def _follow(command: Any, words: Sequence[str]) -> tuple[Any, dict[str, str], Any]:
    """The command that these words reach, the values that they give, and the option that still waits for one."""
    given: dict[str, str] = {}
    waiting = None
    for word in (word for word in words if word != "="):
        flag, equals, value = word.partition("=")
        if waiting:
            given[waiting.name], waiting = word, None
        elif option := next((each for each in _options(command) if flag in each.opts), None):
            given[option.name] = value
            waiting = None if option.is_flag or equals else option
        elif word in getattr(command, "commands", ()):
            command = command.commands[word]
        elif free := [each for each in command.params if each not in _options(command) and each.name not in given]:
            given[free[0].name] = word
    return command, given, waiting


def _values(parameter: Any, given: Mapping[str, str], word: str) -> Iterable[str] | None:
    """None for a path."""
    from dpctl.judge.catalogue import codes_by_command, explanations
    from dpctl.model.conformance import CHECKS
    from dpctl.model.distributions import BY_NAME

    if parameter.name == "ignore":
        return [each.code for each in codes_by_command()["doctor"]]
    if parameter.name == "explain":
        return explanations()
    fixed: dict[str, Iterable[str]] = {
        "policy": TOPOLOGY_POLICIES,
        "scope": TOPOLOGY_SCOPES,
        "distribution": BY_NAME,
        "only": CHECKS,
        "skip": CHECKS,
    }
    if choices := getattr(parameter.type, "choices", None) or fixed.get(parameter.name):
        return map(str, choices)
    if parameter.name in ("resource", "resources", "requests"):
        names = _on_node(given)[0]
        return names if any(name.startswith(word) for name in names) else [name.partition("/")[2] for name in names]
    if parameter.name == "socket" and "/" not in word:
        return _on_node(given)[1]
    return None if parameter.metavar in _PATHS or parameter.name == "command" else ()


def _on_node(given: Mapping[str, str]) -> tuple[Sequence[str], Sequence[str]]:
    """Resources and sockets' names, from files alone: a key press must never wait on a socket."""
    from dpctl.actions.capture import capture
    from dpctl.settings import Settings
    from dpctl.subjects.kubelet.sources import CHECKPOINT, registered_ids
    from dpctl.subjects.plugins.sources import SOCKET_FILES

    if "demo" in given or "scenario" in given:
        from dpctl.sim.gpu_node import CAPACITY, SOCKETS

        return sorted(CAPACITY), sorted(map(os.path.basename, SOCKETS.values()))
    if "nodes" in given or "all_nodes" in given:
        return (), ()

    def place(name: str) -> str | None:
        return os.path.expanduser(given.get(name) or os.environ.get(f"DPCTL_{name.upper()}", "")) or None

    if snapshot := given.get("snapshot"):
        settings = Settings(snapshot=os.path.expanduser(snapshot))
    else:
        root = place("host_root") or "/"
        settings = Settings(host_root=root, plugin_dir=place("plugin_dir"), kubelet_root=place("kubelet_root"))
    try:
        seen = run_once(capture(replace(settings, timeout=_PATIENCE), {CHECKPOINT, SOCKET_FILES}))
    except DpctlError:
        return (), ()
    return sorted(registered_ids(seen)), sorted(map(os.path.basename, seen[SOCKET_FILES].value or ()))
