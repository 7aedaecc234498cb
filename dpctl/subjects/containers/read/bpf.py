"""The device programs that are attached to a cgroup of version 2. These three commands of bpf(2) change nothing."""

import ctypes
import errno
import os
import struct

from dpctl.model.processes import DeviceProgram

_SYSCALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "loongarch64": 280, "ppc64le": 361, "s390x": 351}
_FD_BY_ID, _INFO_BY_FD, _QUERY = 13, 15, 16
_DEVICE_HOOK = 6
# Those of the cgroups above too.
_EFFECTIVE = 1
_MOST_PROGRAMS = 256
# Of struct bpf_prog_info: the length and the address of the translated instructions, and the name.
_INFO = struct.Struct("=20xI8xQ24x16s")


def device_programs(folder: str) -> tuple[DeviceProgram, ...]:
    """Raises OSError. It takes CAP_NET_ADMIN and CAP_SYS_ADMIN."""
    ids = (ctypes.c_uint32 * _MOST_PROGRAMS)()
    cgroup = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _, answer = _call(_QUERY, "=4IQI", cgroup, _DEVICE_HOOK, _EFFECTIVE, 0, ctypes.addressof(ids), len(ids))
    finally:
        os.close(cgroup)
    return tuple(_program(each) for each in ids[: answer[-1]])


def _program(program_id: int) -> DeviceProgram:
    descriptor, _ = _call(_FD_BY_ID, "=I", program_id)
    try:
        length, _, _ = _info(descriptor, 0, 0)
        code = ctypes.create_string_buffer(length)
        _, address, name = _info(descriptor, length, ctypes.addressof(code))
    finally:
        os.close(descriptor)
    # A hardened kernel lets the call succeed, and zeroes the address.
    return DeviceProgram(name.rstrip(b"\0").decode(errors="replace"), code.raw.hex() if address else "")


def _info(descriptor: int, length: int, address: int) -> tuple[int, int, bytes]:
    info = ctypes.create_string_buffer(_INFO.pack(length, address, b""), _INFO.size)
    _call(_INFO_BY_FD, "=IIQ", descriptor, _INFO.size, ctypes.addressof(info))
    return _INFO.unpack(info.raw)


def _call(command: int, layout: str, *values: int) -> tuple[int, tuple[int, ...]]:
    """Its result, and `values` as the kernel left them."""
    if (number := _SYSCALLS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, f"dpctl does not know bpf(2) on {os.uname().machine}")
    attributes = ctypes.create_string_buffer(struct.pack(layout, *values), 128)
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    if (result := syscall(ctypes.c_long(number), ctypes.c_long(command), attributes, ctypes.c_long(128))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result, struct.unpack_from(layout, attributes)
