"""Each limit is refused by name, and what stays within it is read."""

import json
import random
import subprocess

import grpc
import pytest
import yaml

from dpctl import LimitExceeded, read_pods
from dpctl.checkpoint.documents import find_documents
from dpctl.text.json_text import TooDeep, decode_json
from dpctl.text.mapping import load_mapping
from tests.harness.running import Dpctl, assert_no_crash, until

SCALARS = [
    *("a", "", "a b", "-1", "a:b", "a#b", "a #b", "é", "it's", 'say "hi', "\\", '\\"', "[", "]]", "{a: [", "x [[ y"),
    *("*id001", "&id001 x", "a *id001", "- - a", "---", "a\n[[[\n  - *id001\n", "word [ 'and' *id001 \" " * 9),
]
POD = "kind: Pod\nspec:\n  containers:\n  - {name: main, image: busybox}\n"
LONG = "".join(f"key{n}: value\n" for n in range(500))
LAUGHS = "a0: &a0 [xxxxxxxx]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


def random_value(rng, depth, made):
    """Collections that are used twice become aliases in YAML."""
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(made if made and rng.random() < 0.3 else SCALARS)
    items = [random_value(rng, depth - 1, made) for _ in range(rng.randrange(4))]
    keys = (rng.choice([f"k{n}", f"k{n}", f"[{n}", f'a "{n}']) for n in range(4))
    made.append(items if rng.random() < 0.5 else dict(zip(keys, items, strict=False)))
    return made[-1]


def height(value) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(height, value.values() if isinstance(value, dict) else value), default=0)


def nested(levels: int, value=0):
    for _ in range(levels):
        value = [value]
    return value


def test_the_depth_of_json_is_told_exactly():
    rng = random.Random(1)
    for _ in range(60):
        value = {"padding": [random_value(rng, 4, []) for _ in range(20)]}
        at_limit = [value, nested(99 - height(value), value)]
        assert decode_json(json.dumps(at_limit) + "[" * 200)[0] == at_limit
        with pytest.raises(TooDeep):
            decode_json(json.dumps([at_limit]))


@pytest.mark.parametrize("flow", [False, None, True], ids=["block", "mixed", "flow"])
def test_yaml_of_any_style_may_nest_to_the_limit_and_no_further(flow):
    rng = random.Random(2)
    for _ in range(5):
        value = random_value(rng, 4, [])
        style = {"default_flow_style": flow, "default_style": rng.choice([None, "|", '"']), "width": 1000}
        at_limit = {"a": nested(99 - height(value), value)}
        assert load_mapping(yaml.safe_dump(at_limit, **style).encode(), "f")
        with pytest.raises(LimitExceeded, match="deeper than the limit of 100"):
            load_mapping(yaml.safe_dump({"b": at_limit}, **style).encode(), "f")


@pytest.mark.parametrize(
    "text",
    [
        "a: |\n  DEEP\n\n  b: DEEP\n",
        "a:\n- >- # DEEP\n DEEP\n",
        "a:\n  |\n DEEP\n",
        "a: |\u2028 b\n DEEP\n",
        "a: text DEEP\n  DEEP\n",
        "a:\n    text\n  DEEP\n",
        "a:\n- - text\n   DEEP\n",
        'a: "text \\"\nb: DEEP"\n',
        "a: 'it''s\n  b: DEEP'\n",
        "# DEEP\na: b # DEEP\n",
        "a: [b, # DEEP\n  'DEEP', it's, \"DEEP\"]\n",
        "? |\n  DEEP\n: b\n",
        "--- |\n DEEP\n",
    ],
)
@pytest.mark.parametrize("deep", ["[" * 200, "- " * 200 + "x", "*big " * 300])
def test_text_that_only_looks_like_an_excess_is_read(text, deep):
    big = f"big: &big {'x' * 40_000}\n"
    assert read_pods(f"{POD}{big}{text.replace('DEEP', deep)}".encode())


@pytest.mark.parametrize(
    ("end", "words"),
    [
        ("a: " + "[" * 100 + "]" * 100, "deeper than the limit of 100"),
        ("a:\n" + "- " * 100 + "x", "deeper than the limit of 100"),
        ("".join(" " * n + "a:\n" for n in range(101)), "deeper than the limit of 100"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1}\n- *a{n}\n" for n in range(99)), "deeper than the limit"),
        (LAUGHS, "8 MiB for a manifest once its aliases"),
        (f"a: &a\n  k: {'x' * 99_999}\nb:\n" + "- <<: *a\n" * 90, "8 MiB for a manifest once its aliases"),
        (f"a: &a |\n  {'x' * 99_999}\nb:\n" + "- *a\n" * 90, "8 MiB for a manifest once its aliases"),
    ],
    ids=["flow", "dashes", "block", "depth by aliases", "laughs", "merge keys", "text"],
)
def test_an_excess_at_the_end_of_long_yaml_is_refused(end, words):
    with pytest.raises(LimitExceeded, match=words):
        read_pods((POD + LONG + end).encode())


def test_long_yaml_may_nest_to_the_limit():
    assert read_pods((POD + LONG + "a: " + "[" * 99 + "]" * 99 + "\nb:\n" + "- " * 99 + "x").encode())


def test_the_fenced_parts_of_a_paste_share_one_limit():
    part = f"```yaml\n{POD}a: &a {'x' * 9000}\nb: [{'*a,' * 500}]\n```\n".encode()
    assert read_pods(part)
    with pytest.raises(LimitExceeded, match="aliases"):
        read_pods(part * 2)


READERS = {
    "state file": lambda data: find_documents(data, "f"),
    "manifest": read_pods,
    "configuration": lambda data: load_mapping(data, "f"),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_json_may_nest_to_the_limit_and_no_further(read):
    document = yaml.safe_load(POD) | {"policyName": "none"}
    assert read(json.dumps(document | {"a": nested(98, [])}).encode())
    with pytest.raises(LimitExceeded, match="deeper than the limit of 100"):
        read(json.dumps(document | {"a": nested(99, [])}).encode())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: " + "[" * 100 + "]" * 100, "deeper than the limit of 100"),
        (LAUGHS + "podLogsDir: *a12\n", "limit of 8 MiB for YAML once its aliases"),
        ("a: b\n" + "#" * (8 << 20), "limit of 8 MiB for YAML"),
    ],
    ids=["depth", "aliases", "size"],
)
def test_the_hosts_yaml_has_limits_too(text, words):
    with pytest.raises(LimitExceeded, match=words):
        load_mapping(text.encode(), "f")


def test_a_snapshot_has_the_same_limit_of_nesting(bare):
    path = bare.write("deep.json", json.dumps({"kind": "Snapshot", "format": 1, "captured": nested(100)}))
    assert "deeper than the limit of 100" in Dpctl().fails("list", "--from", path)


@pytest.mark.parametrize(
    ("request_", "words"),
    [(bytes(5 << 20), "over the kubelet's limit of 4 MiB"), (b"\x7b" * 101, "deeper than the limit of 100")],
    ids=["size", "depth"],
)
def test_the_stand_in_kubelet_refuses_by_name_and_serves_on(folder, request_, words):
    argv = Dpctl().argv("conform", "--plugin-dir", folder, "--only", "registers")
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as conform:
        try:
            until((folder / "kubelet.sock").exists, "the stand-in")
            with grpc.insecure_channel(f"unix:{folder}/kubelet.sock", [("grpc.default_authority", "localhost")]) as to:
                for _ in range(2):
                    with pytest.raises(grpc.RpcError, match=words):
                        to.unary_unary("/v1beta1.Registration/Register")(request_, timeout=20, wait_for_ready=True)
        finally:
            conform.terminate()
        stderr = conform.stderr.read()
    assert_no_crash(stderr)
    assert words in stderr
