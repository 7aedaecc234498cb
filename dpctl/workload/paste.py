"""Finds the manifests in a saved or pasted text, and says where a broken one breaks. Lines keep their numbers."""

import re
from itertools import pairwise, takewhile

from dpctl.checkpoint.documents import decode_text
from dpctl.errors import MAX_MANIFEST_BYTES, Unreadable
from dpctl.workload.tree import Malformed, Value, parse, too_large

_FENCE = re.compile(r" {0,3}(?:```|~~~)[\w -]*")
_LANGUAGES = ("", "yaml", "yml", "json", "jsonc", "text", "console", "sh", "shell", "bash")
_TEXT_BLOCK = re.compile(r"[:-] [|>][-+0-9]{0,2}\s*$")
# A prompt with whatever was typed at it, the start and end of a here-document, or a tool's warning.
_SHELL = re.compile(
    r"(?:\(\S+\) )?(?:\[?[\w.-]+@[\w.-]+[^\n$#%]*[$#%]|[\w~/.-]*[$%\u276f]|PS [^>\n]*>)(?: .*)?"
    r"|(?:sudo )?(?:cat|kubectl|oc|helm) [^:]*(?::\S+[^:]*)*|EOF|(?:WARNING|Warning): .*"
)
_TEMPLATE = re.compile(r"\{\{.*?(?:\}\}|$)|\{%.*?(?:%\}|$)|\$\{[^}]*\}|\$\(\w+\)|\$[A-Za-z_]\w*|<%.*?%>")
RENDER_IT = "Render it first, for example with `helm template` or envsubst."


def load_documents(data: bytes, name: str) -> list[Value]:
    if len(data) > MAX_MANIFEST_BYTES:
        raise too_large(name)
    text = decode_text(data).replace("\xa0", " ").replace("\ufeff", "").replace("\u200b", "")
    lines = text.split("\n")
    if not any(map(str.strip, lines)):
        raise Unreadable(f"{name} is empty", "Give a pod's manifest, or describe the pod with --request.")
    # Editors allow these comments in JSON, and no YAML line starts so outside a block of text.
    if "// " in text:
        lines = ["" if line.lstrip().startswith("// ") else line for line in lines]
    try:
        return parse([(start, "\n".join(block)) for start, block in _blocks(lines)], name)
    except Malformed as error:
        raise _explain(error, lines, name) from None


def template_in(text: str) -> str | None:
    found = _TEMPLATE.search(text[:1000])
    return found[0][:60] if found else None


def _blocks(lines: list[str]) -> list[tuple[int, list[str]]]:
    """Each stretch between fences, prompts and commands, dedented, with the number of lines before it."""
    lines = [line.rstrip(" \t") for line in lines]
    fences = [n for n, line in enumerate(lines) if ("```" in line or "~~~" in line) and _FENCE.fullmatch(line.rstrip())]
    # A manifest's own fences are inside a block of text.
    fenced = bool(fences) and not any(_TEXT_BLOCK.search(line) for line in lines[: fences[0]])
    edges = [-1, *(fences if fenced else []), len(lines)]
    blocks = []
    for index in range(fenced, len(edges) - 1, 1 + fenced):
        start = edges[index] + 1
        if fenced and lines[start - 1].strip(" \t`~").partition(" ")[0].lower() not in _LANGUAGES:
            continue
        inside = _dedented(lines[start : edges[index + 1]])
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
    number = min(error.line, len(lines) - (not lines[-1]))
    for suspect in (number, min(error.begun_at, number), max(number - 1, 1)):
        line = lines[suspect - 1].strip()
        if (found := template_in(line)) and (line.startswith(found) or found.startswith(("{{", "{%"))):
            return Unreadable(f"line {suspect} of {name} is an unrendered template: {found}", RENDER_IT)
    if re.match(r" *\t", lines[number - 1]) and "YAML" in error.problem:
        return Unreadable(f"line {number} of {name} is indented with a tab, which YAML forbids", "Use spaces.")
    return Unreadable(f"line {number} of {name} {error.problem}", "Correct it there, or just above.")
