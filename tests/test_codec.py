"""The codec against Google's protobuf, on seeded random and damaged messages."""

import dataclasses
import random
import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError as GoogleDecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from dpctl.model.pods import MemoryBlock
from dpctl.proto import pluginregistration, v1, v1beta1
from dpctl.rpc.codec import DecodeError, decode, decode_devices
from dpctl.rpc.kubelet import decode_allocatable, decode_pods
from tests.harness.running import PROJECT
from tests.harness.scripted_node import device_groups
from tests.harness.wire import field

MESSAGES = [
    "v1beta1.ListAndWatchResponse",
    "v1beta1.AllocateResponse",
    "v1beta1.PreferredAllocationRequest",
    "v1beta1.RegisterRequest",
    "v1.ListPodResourcesResponse",
    "v1.AllocatableResourcesResponse",
    "pluginregistration.PluginInfo",
]
TEXTS = ["", "Healthy", "Unhealthy", "gpu0", "é 图", "x" * 127, "y" * 130]
UNKNOWN_FIELDS = [field(19, 7), field(20, b"\xff"), b"\xad\x01abcd", b"\xa9\x01abcdefgh", b"\xab\x01\x08\x01\xac\x01"]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    out = tmp_path_factory.mktemp("descriptors") / "set.pb"
    protos = sorted(path.name for path in (PROJECT / "protos").iterdir())
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"-o{out}", *protos], cwd=PROJECT / "protos", check=True
    )
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
        pool.Add(file)
    return pool


def random_bytes(descriptor, rng) -> bytes:
    """Valid, but in any order, with repeats, both encodings of lists, and fields from the future."""
    parts = []
    for each in descriptor.fields:
        for _ in range(rng.choice([0, 1, 2, 3] if each.is_repeated else [0, 1, 1, 1, 1, 2])):
            if each.message_type:
                parts.append(field(each.number, random_bytes(each.message_type, rng)))
            elif each.type == each.TYPE_STRING:
                parts.append(field(each.number, rng.choice(TEXTS)))
            else:
                encoded = field(each.number, rng.choice([1, 2, -1, 300, 1 << 31, 1 << 40, -(1 << 63)]))
                parts.append(
                    field(each.number, encoded[1:] * 2) if each.is_repeated and rng.random() < 0.5 else encoded
                )
    if rng.random() < 0.1 and not descriptor.GetOptions().map_entry:
        parts.append(rng.choice(UNKNOWN_FIELDS))
    if rng.random() < 0.2:
        rng.shuffle(parts)
    return b"".join(parts)


def damaged(data: bytes, rng) -> bytes:
    at = rng.randrange(len(data) + 1)
    noise = bytes([rng.choice([0, 8, 10, 18, 0x80, 0xFF, rng.randrange(256)])])
    return rng.choice(
        [data[:at], data[:at] + noise + data[at + 1 :], data[:at] + noise + data[at:], data[:at] + data[at + 1 :]]
    )


def ours_plain(value):
    if dataclasses.is_dataclass(value):
        return {each.name: ours_plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    return [ours_plain(item) for item in value] if isinstance(value, list) else value


def googles_plain(message, set_aside: list):
    """Google keeps a known field that is not as declared among the unknown ones; `set_aside` collects those."""
    set_aside += [each for each in UnknownFieldSet(message) if each.field_number in message.DESCRIPTOR.fields_by_number]
    plain = {}
    for each in message.DESCRIPTOR.fields:
        value = getattr(message, each.name)
        if each.message_type and each.message_type.GetOptions().map_entry:
            plain[each.name] = dict(value)
        elif each.is_repeated:
            plain[each.name] = [googles_plain(item, set_aside) if each.message_type else item for item in value]
        elif each.has_presence and not message.HasField(each.name):
            plain[each.name] = None
        else:
            plain[each.name] = googles_plain(value, set_aside) if each.message_type else value
    return plain


@pytest.mark.parametrize("name", MESSAGES)
def test_it_agrees_with_google(pool, name):
    package, short_name = name.split(".")
    ours = getattr({"v1": v1, "v1beta1": v1beta1, "pluginregistration": pluginregistration}[package], short_name)
    googles = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    rng, agreed, rejected = random.Random(name), 0, 0
    for _ in range(400):
        valid = random_bytes(googles.DESCRIPTOR, rng)
        for data in (valid, *(damaged(valid, rng) for _ in range(4))):
            set_aside = []
            try:
                expected = googles_plain(googles.FromString(data), set_aside)
            except GoogleDecodeError:
                with pytest.raises(DecodeError):
                    decode(data, ours)
                rejected += 1
                continue
            assert not (set_aside and data is valid)
            if not set_aside:
                assert ours_plain(decode(data, ours)) == expected, data
                agreed += 1
    assert agreed > 400 and rejected > 400


def test_the_fast_path_for_device_lists_agrees_with_google(pool):
    googles = message_factory.GetMessageClass(pool.FindMessageTypeByName("v1beta1.ListAndWatchResponse"))
    rng, devices = random.Random(1), 0
    for _ in range(1000):
        valid = random_bytes(googles.DESCRIPTOR, rng) * 2  # so that devices share their ends
        for data in (valid, damaged(valid, rng), damaged(valid, rng)):
            set_aside = []
            try:
                expected = googles_plain(googles.FromString(data), set_aside)["devices"]
            except GoogleDecodeError:
                set_aside.append("all")
            if set_aside:
                with pytest.raises(DecodeError):
                    decode_devices(data)
                continue
            numa = (d["topology"] and tuple(sorted({n["id"] for n in d["topology"]["nodes"]})) for d in expected)
            assert list(decode_devices(data)) == [(d["id"], d["health"], next(numa)) for d in expected], data
            devices += len(expected)
    assert devices > 1000


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (field(1, 5), "field devices has the wrong wire type"),
        (field(1, field(1, "a") + field(3, field(1, field(1, b"x")))), "field id has the wrong wire type"),
        (field(1, field(1, "gpu0"))[:-1], "ends in the middle of a field"),
        (field(1, field(1, b"\xff")), "not UTF-8"),
        (b"\x0a\x80", "ends in the middle of a number"),
        (b"\x13" * 500, "nests deeper than the limit of 100"),
    ],
)
def test_it_names_what_is_wrong(data, problem):
    with pytest.raises(DecodeError, match=problem):
        decode_devices(data)


def test_a_pods_own_cpus_and_memory_are_kept():
    memory = field(1, "memory") + field(2, 1024) + field(3, field(1, field(1, 1)))
    (pod,) = decode_pods(field(1, field(1, "train") + field(4, 3) + field(4, 2) + field(5, memory)))
    assert (pod.cpus, pod.memory) == ((2, 3), (MemoryBlock("memory", 1024, (1,)),))


def test_a_long_list_of_allocatable_devices_is_decoded_in_parts_and_whole():
    devices = {f"gpu{number:05}": [0, 1] for number in range(5000)}
    data = device_groups(1, "example.com/gpu", devices) + field(2, 7)
    allocatable = decode_allocatable(data)
    assert [(each.id, each.numa) for each in allocatable.devices] == [(name, (0, 1)) for name in devices]
    assert allocatable.cpus == (7,)
    with pytest.raises(DecodeError):
        decode_allocatable(data[:-5])
