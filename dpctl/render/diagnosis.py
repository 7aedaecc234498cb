"""What `doctor` shows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from dpctl.model.allocation import Finding, Severity
from dpctl.model.diagnosis import Diagnosis, SkippedCheck
from dpctl.model.node import NodeState
from dpctl.model.wording import counted, some
from dpctl.render import documents
from dpctl.render.documents import Json
from dpctl.render.output import Output
from dpctl.render.table import Column, Table
from dpctl.render.text import GOOD, HEADING, QUIET, SEVERITY_STYLES, Line, Span, paragraph, span

_INDENT = len("warning  ")


def diagnosis_sections(state: NodeState, diagnosis: Diagnosis, output: Output) -> list[list[Line]]:
    findings, width = diagnosis.findings, output.width
    sections: list[list[Line]] = []
    for (_, cause), group in groupby(findings, key=lambda each: (each.code, each.caused_by)):
        alike = list(group)
        if cause and len(alike) > 2 and not output.wide:
            subjects = some(
                each.subject.rpartition("/")[2] if each.subject.startswith("/") else each.subject for each in alike
            )
            alike = [replace(alike[0], message=subjects)]
        for finding in alike:
            if cause is None:
                sections.append([])
            sections[-1] += _finding_lines(finding, width, whole=output.wide or cause is None)
    return [
        *sections,
        list(_skipped_lines(diagnosis.skipped, width, wide=output.wide)),
        _summary(state, findings, width),
    ]


def finding_table(findings: Sequence[Finding]) -> Table:
    rows = [[*_kind(each), span(each.subject), span(each.message)] for each in findings]
    return Table([Column(title) for title in ("SEVERITY", "CODE", "SUBJECT", "MESSAGE")], rows)


def cause_table(findings: Sequence[Finding]) -> Table:
    """The root causes, each with the codes of the consequences that follow it."""
    causes: list[tuple[Finding, dict[str, None]]] = []
    for finding in findings:
        if finding.caused_by and causes:
            causes[-1][1][finding.code] = None
        else:
            causes.append((finding, {}))
    rows = [
        [*_kind(cause), span(f"{cause.message}; so: {', '.join(codes)}" if codes else cause.message)]
        for cause, codes in causes
    ]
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
    if whole:
        for evidence in finding.evidence:
            lines += paragraph(evidence, width, lead=Span("- ", QUIET), indent=indent)
        lines += paragraph(finding.fix, width, lead=Span("next: ", GOOD), indent=indent)
    return lines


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


def _summary(state: NodeState, findings: Sequence[Finding], width: int | None) -> list[Line]:
    grave = [finding for finding in findings if finding.severity is not Severity.INFO]
    roots = Counter(finding.severity for finding in grave if finding.caused_by is None)
    text = " and ".join(counted(roots[severity], severity.value) for severity in Severity if roots[severity])
    text += f", with {counted(len(grave) - roots.total(), 'consequence')}" if len(grave) > roots.total() else ""
    return paragraph(f"{state.name}: {text or 'no error or warning'}.", width, "" if grave else GOOD)


def diagnosis_document(state: NodeState, diagnosis: Diagnosis) -> Json:
    findings = [documents.finding(finding) for finding in diagnosis.findings]
    return documents.document(
        "Diagnosis", state, findings=findings, skipped=[each._asdict() for each in diagnosis.skipped]
    )
