"""Whether a cgroup, systemd's list and a file's mode let a container open a device."""

import operator
import re
import struct
from collections.abc import Callable

from dpctl.model.processes import ContainerFile, Credentials, DeviceNumber, DeviceRules, Scope

_SYSTEMDS_PROGRAM = "sd_devices"
_LINE = re.compile(r"([abc]) ([0-9]+|\*):([0-9]+|\*) ([rwm]*)")


_BITS_32, _BITS_64 = (1 << 32) - 1, (1 << 64) - 1
# The low three bits of an opcode.
_LOAD, _ALU_32, _JUMP, _JUMP_32, _ALU_64 = 1, 4, 5, 6, 7
_FROM_REGISTER = 0x08
_LOAD_CONSTANT, _ALWAYS, _EXIT = 0x18, 0x05, 0x95
_LOADS = {0x61: "I", 0x69: "H", 0x71: "B"}
# By the high four bits. A hardened kernel hides constants behind XOR and a twelfth register.
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    0x40: operator.or_,
    0x50: operator.and_,
    0x60: lambda value, places: value << (places & 63),
    0x70: lambda value, places: value >> (places & 63),
    0xA0: operator.xor,
}
_MOVE = 0xB0
_TESTS: dict[int, Callable[[int, int], object]] = {0x10: operator.eq, 0x40: operator.and_, 0x50: operator.ne}
_CONTEXT_REGISTER = 1
_KINDS, _PERMISSIONS = {"b": 1, "c": 2}, {"r": 2, "w": 4}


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


def program_allows(code: str, number: DeviceNumber, permissions: str, *, is_big_endian: bool = False) -> bool | None:
    """None for a program that is not understood."""
    order = ">" if is_big_endian else "<"
    access = sum(_PERMISSIONS[letter] for letter in permissions)
    try:
        context = struct.pack(f"{order}3I", access << 16 | _KINDS[number.kind], number.major, number.minor)
        return _run(list(struct.iter_unpack(f"{order}BBhi", bytes.fromhex(code))), context, order)
    except (LookupError, ValueError, struct.error):
        return None


def _run(program: list[tuple[int, ...]], context: bytes, order: str) -> bool | None:
    """Raises LookupError for an unknown instruction, or a register that holds no plain number."""
    registers: dict[int, int] = {}
    place = 0
    while True:
        opcode, pair, offset, constant = program[place]
        source, target = divmod(pair, 16) if order == "<" else divmod(pair, 16)[::-1]
        kind, action = opcode & 0x07, opcode & 0xF0
        place += 1
        if opcode == _EXIT:
            return bool(registers[0] & 1)
        if offset < 0:
            return None  # a loop, or a look at the stack
        if opcode == _ALWAYS:
            place += offset
        elif opcode == _LOAD_CONSTANT and source == 0:
            registers[target] = program[place][3] << 32 & _BITS_64 | constant & _BITS_32
            place += 1
        elif kind == _LOAD and source == _CONTEXT_REGISTER and source not in registers:
            [registers[target]] = struct.unpack_from(order + _LOADS[opcode], context, offset)
        else:
            bits = _BITS_32 if kind in (_ALU_32, _JUMP_32) else _BITS_64
            operand = (registers[source] if opcode & _FROM_REGISTER else constant) & bits
            if kind in (_JUMP, _JUMP_32):
                place += offset if _TESTS[action](registers[target] & bits, operand) else 0
            elif kind in (_ALU_32, _ALU_64) and offset == 0:
                result = operand if action == _MOVE else _ARITHMETIC[action](registers[target] & bits, operand)
                registers[target] = result & bits
            else:
                return None
