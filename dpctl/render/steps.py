"""A finding's advice as numbered steps, each with the command that does it, on a line of its own to paste."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpctl.model.advice import aimed
from dpctl.model.findings import Finding
from dpctl.model.wording import MOST_ALIKE
from dpctl.render.text import GOOD, Line, Span, paragraph, span

# A quoted command is passed over whole, whatever is in it.
_SENTENCE = re.compile(r"(?:`[^`]*`|[^`])+?(?:\.(?= +[A-Z`])|$)")
_ENDS_IN_A_COMMAND = re.compile(r"(.*?),? (?:with|by) `([^`]+)`( on th(?:e|at) node)?\.")
_ENDS_IN_AN_OPTION = re.compile(r"(.*\b(?:add|or)) (--ignore \S+)\.")
_ON_THE_NODE = re.compile(r"(Cordon|Drain) the node\b")
_ON_ITS_PODS = re.compile(r"(?:Then d|D)elete (?:(the pod\b(?! by))|these pods|the pods that hold it)")
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_NEXT = "next: "


class Step(NamedTuple):
    text: str
    commands: Sequence[str] = ()


def steps_of(finding: Finding) -> list[Step]:
    sentences = [each.strip() for each in _SENTENCE.findall(aimed(finding.fix))]
    if "".join(sentences).count("`") != aimed(finding.fix).count("`"):  # an odd one, in a name
        sentences = [finding.fix]
    steps = [_step(each, finding) for each in sentences]
    if finding.commands and steps:
        steps[-1] = Step(sentences[-1], finding.commands)
    return steps


def _step(sentence: str, finding: Finding) -> Step:
    if ending := _ENDS_IN_A_COMMAND.fullmatch(sentence):
        return Step(f"{ending[1]}{ending[3] or ''}:", [ending[2]])
    if ending := _ENDS_IN_AN_OPTION.fullmatch(sentence):
        return Step(f"{ending[1]}:", [ending[2]])
    return Step(sentence, [aimed(f"`{each}`").strip("`") for each in _kubectl_for(sentence, finding)])


def _kubectl_for(sentence: str, finding: Finding) -> Iterator[str]:
    """Many checks advise these three, which are done alike everywhere."""
    if (verb := _ON_THE_NODE.match(sentence)) and finding.node and _NAME.fullmatch(finding.node):
        yield f"kubectl {verb[1].lower()} {finding.node}{' --ignore-daemonsets' if verb[1] == 'Drain' else ''}"
    if (which := _ON_ITS_PODS.match(sentence)) and len(finding.pods) <= (1 if which[1] else MOST_ALIKE):
        for namespace, _, name in (each.partition("/") for each in finding.pods):
            if _NAME.fullmatch(namespace) and _NAME.fullmatch(name):
                yield f"kubectl delete pod -n {namespace} {name}"


def step_lines(finding: Finding, width: int | None, indent: int) -> list[Line]:
    steps, lines = steps_of(finding), list[Line]()
    for number, (text, commands) in enumerate(steps, 1):
        lead = (_NEXT if number == 1 else " " * len(_NEXT)) + (f"{number}. " if steps[1:] else "")
        lines += paragraph(text, width, lead=Span(lead, GOOD), indent=indent)
        lines += [[Span(" " * (indent + len(lead))), span(each)] for each in commands]
    return lines
