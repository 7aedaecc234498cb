"""Whether a cgroup, systemd's list and a file's mode let a container open a device."""

import re

from dpctl.model.processes import ContainerFile, Credentials, DeviceNumber, DeviceRules, Scope
from dpctl.subjects.containers.device_programs import program_allows

_SYSTEMDS_PROGRAM = "sd_devices"
_LINE = re.compile(r"([abc]) ([0-9]+|\*):([0-9]+|\*) ([rwm]*)")


def cgroup_allows(rules: DeviceRules, number: DeviceNumber, permissions: str) -> bool | None:
    """None if the rules were not read, or are not understood."""
    if rules.lines is not None:
        return _lines_allow(rules.lines, number, permissions)
    if rules.programs is None:
        return None
    answers = {
        program_allows(each.code, number, permissions, is_big_endian=rules.is_big_endian) for each in rules.programs
    }
    if False in answers:
        return False
    return None if None in answers else True


def only_systemd_refuses(rules: DeviceRules, number: DeviceNumber, permissions: str) -> bool:
    """On version 1 systemd replaces all the rules. On version 2 it has one program, and every program must agree."""
    others = (each for each in rules.programs or () if each.name != _SYSTEMDS_PROGRAM)
    return all(program_allows(each.code, number, permissions, is_big_endian=rules.is_big_endian) for each in others)


def systemd_knows(scope: Scope, number: DeviceNumber, host_path: str, permissions: str) -> bool:
    if scope.allowed is None:
        return True
    kind = "char" if number.kind == "c" else "block"
    names = (number.systemd_path, host_path, f"{kind}-{number.major}", f"{kind}-*")
    entries = (entry.partition(" ") for entry in scope.allowed)
    return any(name in names and set(permissions) <= set(given or "rw") for name, _, given in entries)


def mode_allows(file: ContainerFile, user: Credentials, permissions: str) -> bool:
    if user.ignores_modes:
        return True
    wanted = sum({"r": 4, "w": 2}[letter] for letter in permissions)
    if not file.mode & 0o222:
        wanted &= 4  # nobody writes to it, as with NVIDIA's capability files
    if user.uid == file.uid:
        return file.mode >> 6 & wanted == wanted
    return file.mode >> (3 if file.gid in user.gids else 0) & wanted == wanted


def _lines_allow(lines: tuple[str, ...], number: DeviceNumber, permissions: str) -> bool | None:
    rules = [_LINE.fullmatch(line) for line in lines]
    for kind, major, minor, given in (rule.groups() for rule in rules if rule):
        is_about_it = kind in ("a", number.kind) and major in ("*", str(number.major))
        if is_about_it and minor in ("*", str(number.minor)) and set(permissions) <= set(given):
            return True
    return False if all(rules) else None
