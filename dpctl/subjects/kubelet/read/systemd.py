"""The command that a systemd service would run, from its files alone."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dpctl.errors import NotFound, Unreadable
from dpctl.files import link_name, names_if_readable
from dpctl.reading.host import Host
from dpctl.text.decoding import decode_text

# The first has precedence.
_FOLDERS = (
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export )?(\w+)=("(?:[^"\\]|\\.)*"|'[^']*'|(?:\\\n|[^\n])*)""", re.M | re.S)


class Service(NamedTuple):
    name: str
    enabled: bool
    # Its own file, if it has one, and then its drop-ins in their order.
    files: tuple[str, ...]


def find_service(host: Host, name: str) -> Service | None:
    """None if it has no file, or is masked."""
    main = next((path for folder in _FOLDERS if host.stat(path := f"{folder}/{name}")), None)
    if main and host.is_link(main) and link_name(host, main) == "null":
        return None
    drop_ins: dict[str, str] = {}
    for folder in (f"{folder}/{name}.d" for folder in reversed(_FOLDERS)):
        if host.stat(folder):
            drop_ins |= {each: f"{folder}/{each}" for each in host.names_in(folder) if each.endswith(".conf")}
    files = [drop_ins[each] for each in sorted(drop_ins)]
    if main:
        files.insert(0, main)
    if not files:
        return None
    return Service(
        name, name in (names_if_readable(host, f"{_FOLDERS[0]}/multi-user.target.wants") or ()), tuple(files)
    )


def command_of(host: Host, service: Service) -> list[str]:
    """Its ExecStart, with the variables filled in. Raises a DpctlError if a file that it needs cannot be read."""
    settings: dict[str, list[str]] = {"Environment": [], "EnvironmentFile": [], "ExecStart": []}
    for path in service.files:
        for key, value in _service_section(decode_text(host.read(path))):
            if key in settings:
                settings[key] = [*settings[key], value] if value else []  # an empty value starts afresh
    variables: dict[str, str] = {}
    for line in settings["Environment"]:
        variables |= {name: value for name, _, value in (each.partition("=") for each in split(line, service.name))}
    for path in settings["EnvironmentFile"]:
        try:
            variables |= read_variables(host, path.removeprefix("-"))
        except NotFound:
            if not path.startswith("-"):
                raise
    words = []
    for word in (word for line in settings["ExecStart"][-1:] for word in split(line, service.name)):
        if re.fullmatch(r"\$\w+", word):
            words += split(variables.get(word[1:], ""), word)
        else:
            words.append(with_variables(word, variables))
    return words


def read_variables(host: Host, path: str) -> dict[str, str]:
    variables = {}
    for name, value in _ASSIGNMENT.findall(decode_text(host.read(path))):
        value = value.replace("\\\n", "").strip()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1].replace('\\"', '"')
        variables[name] = value
    return variables


def with_variables(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], ""), text)


def split(text: str, where: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise Unreadable(f"{where} has a quotation mark that is never closed", "Correct it there.") from None


def _service_section(text: str) -> Iterator[tuple[str, str]]:
    lines = (line for line in text.split("\n") if not line.lstrip().startswith(("#", ";")))
    section = ""
    for line in map(str.strip, "\n".join(lines).replace("\\\n", " ").split("\n")):
        if line.startswith("["):
            section = line
        elif section == "[Service]":
            key, _, value = line.partition("=")
            yield key.strip(), value.strip()
