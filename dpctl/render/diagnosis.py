"""What `doctor` shows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from dpctl.model.findings import Diagnosis, Explanation, Finding, Severity, SkippedCheck, families_of
from dpctl.model.wording import MOST_ALIKE, plural, some
from dpctl.render import documents
from dpctl.render.coverage import limits, looked_at
from dpctl.render.documents import Json
from dpctl.render.output import Output
from dpctl.render.steps import step_lines
from dpctl.render.table import Column, Table
from dpctl.render.text import (
    DOUBTFUL,
    GOOD,
    HEADING,
    QUIET,
    SEVERITY_STYLES,
    Line,
    Span,
    abbreviated,
    escaped,
    paragraph,
    span,
)

_INDENT = len("warning  ")
_BRIEF = 80
# Until a line fits, what can be spared goes in this order, so that the device and the cause stay.
_ABRIDGEMENTS = (
    (r" [0-9]+ (?:second|minute|hour|day)s? ago", ""),
    (r"((?:GPU|port|NIC|adapter) \w+) \([0-9a-f]{4,8}:[^)]*\)", r"\1"),
    (r"container \S+ of pod |\bpod (?=\S+/)", ""),
    (r"host process [0-9]+ \((\S+)\)", r"\1"),
    (r"(GPU [0-9]+) of \S+?(,? )", r"\1\2"),
    (r"(?<=: )/\S+/(?=\S+:)", ""),
    (r"; [^()]*$", ""),
    (r" had a fault \(([^()]*)\)", r": \1"),
    (r", (?:and|so|or) [^()]*$", ""),
    (r"\b(?:the|its|NVIDIA's) ", ""),
)


def diagnosis_sections(subject: str, diagnosis: Diagnosis, output: Output) -> list[list[Line]]:
    """`subject` is what the last line sums up: a node, a device or a pod."""
    skipped = diagnosis.skipped if output.wide else failed_skips(diagnosis)
    return [
        *finding_sections(diagnosis.findings, output),
        list(_skipped_lines(skipped, output.width, wide=output.wide)),
        _summary(subject, diagnosis, output.width),
    ]


def finding_sections(findings: Sequence[Finding], output: Output, *, opening: bool = False) -> list[list[Line]]:
    """With `opening`, the caller has said the first one's message."""
    width = output.width
    sections = []
    if opening:
        (first, *consequences), *_ = families_of(findings)
        sections.append(_grounds(first, width, 2) + _family_lines([first, *consequences], output, with_root=False))
        findings = findings[1 + len(consequences) :]
    for families in _alike_families(findings):
        if output.wide or len(families) <= MOST_ALIKE:
            sections += [_family_lines(family, output) for family in families]
            continue
        others = some(map(_with_its_pods, families[1:]))
        more = f"{len(families) - 1} more like it, which -o wide shows: {others}."
        sections.append(
            _family_lines(families[0], output) + paragraph(more, width, lead=Span("and ", QUIET), indent=_INDENT)
        )
    return sections


def failed_skips(diagnosis: Diagnosis) -> list[SkippedCheck]:
    """The checks that were denied or failed to run, which are shown even on a healthy node."""
    return [each for each in diagnosis.skipped if each not in diagnosis.expected_skips]


def _alike_families(findings: Sequence[Finding]) -> list[list[list[Finding]]]:
    """Those with the same codes and severity go together."""
    alike: dict[object, list[list[Finding]]] = {}
    for family in families_of(findings):
        kind = family[0].code, family[0].severity, frozenset(each.code for each in family)
        alike.setdefault(kind, []).append(family)
    return list(alike.values())


def _family_lines(family: Sequence[Finding], output: Output, *, with_root: bool = True) -> list[Line]:
    root, *consequences = family
    lines = _finding_lines(root, output.width, whole=True) if with_root else []
    for _, group in groupby(consequences, key=lambda each: (each.code, each.caused_by)):
        alike = list(group)
        if len(alike) > 2 and not output.wide:
            alike = [replace(alike[0], message=some(_short(each.subject) for each in alike))]
        for finding in alike:
            lines += _finding_lines(finding, output.width, whole=output.wide)
    return lines


def _with_its_pods(family: Sequence[Finding]) -> str:
    root = family[0]
    is_about_a_file = root.subject.startswith("/") and root.pods
    return f"{_short(root.subject)} ({some(root.pods)})" if is_about_a_file else _short(root.subject)


def _short(subject: str) -> str:
    """A socket or a file by its name alone."""
    return subject.rpartition("/")[2] if subject.startswith("/") else subject


def brief_line(diagnosis: Diagnosis, *, with_info: bool, lead: str = "") -> str:
    """The first root cause, and how many others there are."""
    roots = [
        each for each in diagnosis.findings if not each.caused_by and (with_info or each.severity is not Severity.INFO)
    ]
    if roots:
        return one_line(f"{lead}{roots[0].code}: {roots[0].message}", f" (+{len(roots) - 1} more)" if roots[1:] else "")
    if failures := diagnosis.coverage.failures:
        return one_line(f"{lead}incomplete: {failures[0].cause}")
    omissions = ", ".join(diagnosis.coverage.omissions)
    return one_line(f"{lead}no error or warning{f'; not checked: {omissions}' if omissions else ''}")


def one_line(text: str, ending: str = "") -> str:
    """ASCII, as node-problem-detector counts bytes."""
    shown = abbreviated(escaped(text)).replace("…", "").encode("ascii", "backslashreplace").decode()
    room = _BRIEF - len(ending)
    for pattern, shorter in _ABRIDGEMENTS:
        if len(shown) > room:
            shown = re.sub(pattern, shorter, shown)
    return (shown if len(shown) <= room else shown[: room - 2].rpartition(" ")[0].rstrip(",;:") + "...") + ending


def explanation_sections(explained: Explanation, width: int | None) -> list[list[Line]]:
    title = [[span(explained.code, HEADING), Span("  "), span(explained.severity, SEVERITY_STYLES[explained.severity])]]
    return [title, paragraph(explained.means, width), paragraph(explained.remedy, width, lead=Span("next: ", GOOD))]


def finding_table(findings: Sequence[Finding]) -> Table:
    rows = [[*_kind(each), span(each.subject), span(each.message)] for each in findings]
    return Table([Column(title) for title in ("SEVERITY", "CODE", "SUBJECT", "MESSAGE")], rows)


def cause_table(findings: Sequence[Finding]) -> Table:
    """The root causes, each with the codes of the consequences that follow it."""
    rows = []
    for families in _alike_families(findings):
        is_folded = len(families) > MOST_ALIKE
        shown = families[:1] if is_folded else families
        for root, *consequences in shown:
            text = root.message
            if consequences:
                text += f"; so: {', '.join(dict.fromkeys(each.code for each in consequences))}"
            if is_folded:
                text += f"; and {len(families) - 1} more like it"
            rows.append([*_kind(root), span(text)])
    return Table([Column(title) for title in ("SEVERITY", "CODE", "MESSAGE")], rows)


def _kind(finding: Finding) -> tuple[Span, Span]:
    return span(finding.severity, SEVERITY_STYLES[finding.severity]), span(finding.code)


def _finding_lines(finding: Finding, width: int | None, *, whole: bool) -> list[Line]:
    style, text = SEVERITY_STYLES[finding.severity], f"{finding.code}: {finding.message}."
    if finding.caused_by:
        lines, indent = paragraph(text, width, lead=Span("so: ", style), indent=_INDENT), _INDENT + len("so: ")
    else:
        lines, indent = (
            paragraph(text, width, HEADING, lead=Span(finding.severity.value.ljust(_INDENT), style)),
            _INDENT,
        )
    return lines + _grounds(finding, width, indent) if whole else lines


def _grounds(finding: Finding, width: int | None, indent: int) -> list[Line]:
    """Its evidence, and what to do."""
    lines = [
        line for each in finding.evidence for line in paragraph(each, width, lead=Span("- ", QUIET), indent=indent)
    ]
    return lines + step_lines(finding, width, indent)


def _skipped_lines(skipped: Sequence[SkippedCheck], width: int | None, *, wide: bool) -> Iterator[Line]:
    """Checks that were skipped for the same reasons share an entry."""
    reasons: dict[str, list[str]] = {}
    for code, why in skipped:
        reasons.setdefault(code, []).append(why)
    alike: dict[tuple[str, ...], list[str]] = {}
    for code, whys in reasons.items():
        alike.setdefault(tuple(whys), []).append(code)
    for own, codes in alike.items():
        shown = own if wide or len(own) <= 3 else (*own[:2], f"{len(own) - 2} more reasons, which -o wide shows")
        yield from paragraph(
            f"{', '.join(codes)}: {'; '.join(shown)}.", width, QUIET, lead=Span("skipped".ljust(_INDENT), QUIET)
        )


def _summary(subject: str, diagnosis: Diagnosis, width: int | None) -> list[Line]:
    coverage = diagnosis.coverage
    if grave := [finding for finding in diagnosis.findings if finding.severity is not Severity.INFO]:
        roots = Counter(finding.severity for finding in grave if finding.caused_by is None)
        text = " and ".join(plural(roots[severity], severity.value) for severity in Severity if roots[severity])
        text += f", with {plural(len(grave) - roots.total(), 'consequence')}" if len(grave) > roots.total() else ""
        return paragraph(f"{subject}: {text}.", width)
    if coverage.failures:
        return paragraph(f"{subject}: incomplete, with nothing wrong in what could be checked.", width, DOUBTFUL)
    return paragraph(
        " ".join([f"{subject}: no error or warning{looked_at(coverage)}.", *limits(coverage)]), width, GOOD
    )


def diagnosis_keys(diagnosis: Diagnosis) -> Json:
    return {
        "findings": [documents.finding(finding) for finding in diagnosis.findings],
        "skipped": [each._asdict() for each in diagnosis.skipped],
        "complete": not diagnosis.coverage.failures,
        "notChecked": diagnosis.coverage.omissions,
    }
