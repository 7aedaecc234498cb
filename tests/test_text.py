"""Text is read however it was saved, and a broken one is explained in the words of what it should have been."""

import json

import pytest

from dpctl import LimitExceeded, Unreadable, read_pods
from dpctl.model.host import Resolver
from dpctl.subjects.cdi.spec import parse_spec
from dpctl.text.decoding import decode_text
from dpctl.text.json_text import is_cut_short
from dpctl.text.mapping import load_mapping, load_mappings

CONFIG = "kind: KubeletConfiguration\nreservedSystemCPUs: 0\n"
POD = "kind: Pod\nspec:\n  containers:\n  - {name: main, image: busybox}\n"


def json_error(text: str) -> json.JSONDecodeError:
    with pytest.raises(json.JSONDecodeError) as caught:
        json.loads(text)
    return caught.value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"])
def test_each_unicode_encoding_gives_the_same_text(encoding):
    assert decode_text("a: é\r\nb: 日本\r".encode(encoding)) == "a: é\nb: 日本\n"


def test_colours_and_no_break_indents_go_and_a_stray_byte_does_no_harm():
    assert decode_text(b"\x1b[34;1ma\x1b[0m:\n\xc2\xa0 b: \xe9") == "a:\n  b: \ufffd"


@pytest.mark.parametrize("after", ["", "\n", "\n```\n", "\n~~~\n"])
@pytest.mark.parametrize("text", ["{", '{"a"', '{"a": [1,', '{"a": fal', '{"a": -', '{"a": 1'])
def test_json_that_ends_early_is_cut_short(text, after):
    assert is_cut_short(json_error(text + after))


def test_json_that_ends_in_a_string_is_cut_short():
    assert is_cut_short(json_error('{"a": "some te'))


@pytest.mark.parametrize("text", ['{"a": 1,}', '{"a": yes}', "{'a': 1}", '{"a": 1 "b": 2}'])
def test_json_that_is_broken_otherwise_is_not(text):
    assert not is_cut_short(json_error(text))


def test_a_word_after_a_whole_manifest_is_not_a_cut():
    with pytest.raises(Unreadable, match=r"line 2 of .* is not valid JSON: expecting value"):
        read_pods(b'{"kind": "Pod"}\nexit\n')


@pytest.mark.parametrize("form", ["{}", "```yaml\n{}```\n", "\n~~~\n{}~~~", "kind: Other\n---\n{}"])
def test_a_mapping_is_found_and_keeps_its_spelling(form):
    assert load_mappings(form.format(CONFIG).encode(), "f", pasted=True)[-1]["reservedSystemCPUs"] == "0"


@pytest.mark.parametrize(
    ("line", "verdict", "detail"),
    [
        ("a: *b", "is not valid YAML", "no anchor &b comes before this alias"),
        ("a: \x01", "is not text", "it has a control character"),
        ("[a]: b", "is not a manifest", "a mapping or list stands where a key belongs"),
    ],
)
def test_a_fault_is_worded_for_a_manifest_or_for_the_host(line, verdict, detail):
    data = f"{POD}{line}\n".encode()
    with pytest.raises(Unreadable, match=f"^line 5 of .* {verdict}: {detail}$"):
        read_pods(data)
    with pytest.raises(Unreadable, match=f"^f is not valid YAML at line 5: {detail}$"):
        load_mapping(data, "f")


def test_a_refusal_keeps_the_files_name_whatever_it_is():
    with pytest.raises(LimitExceeded) as caught:
        load_mapping(f"a: &a {'x' * 9000}\nb: [{'*a,' * 1000}]".encode(), "a manifest.yaml")
    assert caught.value.cause == "a manifest.yaml is over the limit of 8 MiB for YAML once its aliases are expanded"
    assert caught.value.next_step == "Check the path."


@pytest.mark.parametrize("form", ["```yaml\n{}```\n", "\x1b[32m{}"], ids=["fenced", "coloured"])
def test_a_file_of_the_host_is_not_read_as_a_paste(form):
    spec = "cdiVersion: 0.5.0\nkind: a.com/b\ndevices:\n- name: c\n"
    assert list(parse_spec(spec.encode(), "f", Resolver()).devices) == ["a.com/b=c"]
    with pytest.raises(Unreadable, match="f is not valid YAML"):
        parse_spec(form.format(spec).encode(), "f", Resolver())
