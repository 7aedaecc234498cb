"""Finds the manifests in a saved or pasted text, and says where a broken one breaks. Lines keep their numbers."""

import re
from itertools import pairwise, takewhile

from dpctl.errors import MAX_MANIFEST_BYTES, Unreadable
from dpctl.text.decoding import code_spans, decode_text
from dpctl.text.tree import MANIFEST, Malformed, SyntaxKind, Value, parse, too_large

_FAULTS = {
    SyntaxKind.JSON_SYNTAX: "is not valid JSON",
    SyntaxKind.YAML_SYNTAX: "is not valid YAML",
    SyntaxKind.CONTROL_CHARACTER: "is not text",
    SyntaxKind.COLLECTION_AS_KEY: "is not a manifest",
}
# A prompt with whatever was typed at it, the start and end of a here-document, or a tool's warning.
_SHELL = re.compile(
    r"(?:\(\S+\) )?(?:\[?[\w.-]+@[\w.-]+[^\n$#%]*[$#%]|[\w~/.-]*[$%\u276f]|PS [^>\n]*>)(?: .*)?"
    r"|(?:sudo )?(?:cat|kubectl|oc|helm) [^:]*(?::\S+[^:]*)*|EOF|(?:WARNING|Warning): .*"
)
_TEMPLATE = re.compile(r"\{\{.*?(?:\}\}|$)|\{%.*?(?:%\}|$)|\$\{[^}]*\}|\$\(\w+\)|\$[A-Za-z_]\w*|<%.*?%>")
_DESCRIBED = re.compile(r"^[ \t>]*Name: {2,}\S+\s*\n[ \t>]*(?:Namespace|Labels|Roles): ", re.MULTILINE)
RENDER_IT = "Render it first, for example with `helm template` or envsubst."


def load_documents(data: bytes, name: str) -> list[Value]:
    if len(data) > MAX_MANIFEST_BYTES:
        raise too_large(name, MANIFEST)
    text = decode_text(data).replace("\xa0", " ").replace("\ufeff", "").replace("\u200b", "")
    lines = text.split("\n")
    if not any(map(str.strip, lines)):
        raise Unreadable(f"{name} is empty", "Give a pod's manifest, or describe the pod with --request.")
    if "kind:" not in text and _DESCRIBED.search(text):
        cause = f"{name} is the output of `kubectl describe`, not a manifest"
        raise Unreadable(cause, "Use `kubectl get -o yaml` in its place.")
    # Editors allow these comments in JSON, and no YAML line starts so outside a block of text.
    if "// " in text:
        lines = ["" if line.lstrip().startswith("// ") else line for line in lines]
    try:
        return parse([(start, "\n".join(block)) for start, block in _blocks(lines)], name, MANIFEST)
    except Malformed as error:
        raise _explain(error, lines, name) from None


def template_in(text: str) -> str | None:
    found = _TEMPLATE.search(text[:1000])
    return found[0][:60] if found else None


def _blocks(lines: list[str]) -> list[tuple[int, list[str]]]:
    """Each stretch between fences, prompts and commands, dedented, with the number of lines before it."""
    lines = [line.rstrip(" \t") for line in lines]
    blocks = []
    for start, stop in code_spans(lines):
        inside = _dedented(lines[start:stop])
        if "NOTES:" in inside:  # Helm's
            del inside[inside.index("NOTES:") :]
        shell = {line for line in set(inside) if line[:1] != " " and len(line) < 500 and _SHELL.fullmatch(line)}
        cuts = [-1, *(n for n, line in enumerate(inside) if line in shell), len(inside)] if shell else [-1, len(inside)]
        blocks += [(start + cut + 1, _dedented(inside[cut + 1 : end])) for cut, end in pairwise(cuts)]
    return [(start, block) for start, block in blocks if any(block)]


def _dedented(lines: list[str]) -> list[str]:
    if any(line[:1] not in " \t>" for line in lines):
        return lines
    indents = {line[: len(line) - len(line.lstrip(" \t>"))] for line in lines if line.strip(" >")}
    margin = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*indents, strict=False))))
    return [line[margin:] for line in lines]


def _explain(error: Malformed, lines: list[str], name: str) -> Unreadable:
    last = len(lines) if lines[-1] else len(lines) - 1
    number = min(error.line, last)
    for suspect in (number, min(error.begun_at, number), max(number - 1, 1)):
        line = lines[suspect - 1].strip()
        if (found := template_in(line)) and (line.startswith(found) or found.startswith(("{{", "{%"))):
            return Unreadable(f"line {suspect} of {name} is an unrendered template: {found}", RENDER_IT)
    if re.match(r" *\t", lines[number - 1]) and error.fault is SyntaxKind.YAML_SYNTAX:
        return Unreadable(f"line {number} of {name} is indented with a tab, which YAML forbids", "Use spaces.")
    cause = f"line {number} of {name} {_FAULTS[error.fault]}: {error.detail}"
    return Unreadable(cause, "Correct it there, or just above.")
