"""Makes `doctor`'s report of each node, and compares the nodes once all have answered."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from dpctl.actions.capture import capture
from dpctl.actions.diagnose import settled_diagnosis
from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation
from dpctl.cli.report import Conclusion, Report, Result
from dpctl.cli.running import run_once
from dpctl.errors import DpctlError, Unreadable
from dpctl.judge.catalogue import all_sources
from dpctl.judge.peers import NODE_DIFFERS, Profile, differences, profile_of, with_difference, with_likeness
from dpctl.judge.run import diagnose
from dpctl.model.advice import aiming_at
from dpctl.model.findings import Diagnosis, Severity
from dpctl.model.wording import plural, some
from dpctl.node.require import api_errors
from dpctl.render.coverage import limits, looked_at, together
from dpctl.render.diagnosis import (
    brief_line,
    cause_table,
    diagnosis_keys,
    diagnosis_sections,
    failed_skips,
    finding_table,
)
from dpctl.render.documents import Json, document
from dpctl.render.output import Format, warn
from dpctl.settings import DEFAULTS, Settings

_SICK, _FAILS, _INCOMPLETE = "sick", "fails", "incomplete"


class _Examined(NamedTuple):
    """All that is kept of a node, as a fleet can have thousands."""

    name: str
    heading: Json
    diagnosis: Diagnosis
    api_errors: list[DpctlError]


class Doctor:
    """`failing` are the severities that make the exit status 1."""

    def __init__(
        self,
        invocation: Invocation,
        ignored: Collection[str],
        expected: Mapping[str, int],
        failing: Collection[str],
        *,
        brief: bool,
        like: str | None,
    ) -> None:
        self._invocation, self._output, self._brief = invocation, invocation.output, brief
        self._ignored, self._expected, self._failing = ignored, expected, failing
        self._examined: dict[str, _Examined] = {}
        self._profiles: dict[str, Profile] = {}
        self._like = (like, run_once(_profile_in(like))) if like else None

    async def ask(self, settings: Settings) -> Report:
        seen, (state, diagnosis) = await settled_diagnosis(
            replace(settings, ignore=self._ignored), expect=self._expected, more=all_sources() if self._like else ()
        )
        if self._like and not self._ignores(state.name):
            diagnosis = with_likeness(diagnosis, state.name, profile_of(seen, state), *self._like)
        heading = document("Diagnosis", state) if self._output.structured else {}
        examined = _Examined(state.name, heading, diagnosis, api_errors(state))
        if self._invocation.among_nodes:
            self._examined[state.name], self._profiles[state.name] = examined, profile_of(seen, state)
        return self._report(examined)

    def compare(self, reports: Mapping[str, Report]) -> Mapping[str, Report]:
        if self._like:
            return reports
        revised = dict(reports)
        for node, finding in differences(self._profiles).items():
            if not self._ignores(node):
                examined = self._examined[node]
                with aiming_at(node):
                    revised[node] = self._report(
                        examined._replace(diagnosis=with_difference(examined.diagnosis, finding))
                    )
        return revised

    def _ignores(self, node: str) -> bool:
        return NODE_DIFFERS.code in self._ignored or f"{NODE_DIFFERS.code}={node}" in self._ignored

    def conclude(self, marks: Counter[Hashable], nodes: int) -> Conclusion:
        sick, fails = marks[_SICK], marks[_FAILS] > 0
        if self._brief:
            return Conclusion([], fails)
        if not sick and marks[_INCOMPLETE]:
            return Conclusion([f"{marks[_INCOMPLETE]} of {plural(nodes, 'node')} could not be checked in full."], fails)
        if not sick:
            coverage = together([each.diagnosis.coverage for each in self._examined.values()])
            all_clear = f"{plural(nodes, 'node')} answered, with no error or warning{looked_at(coverage)}."
            return Conclusion([" ".join([all_clear, *limits(coverage)])], fails)
        hint = "" if self._output.wide else " --node NAME shows the evidence and the next steps."
        return Conclusion(
            [f"{sick} of {plural(nodes, 'node')} {'has' if sick == 1 else 'have'} errors or warnings.{hint}"], fails
        )

    def _report(self, examined: _Examined) -> Report:
        name, heading, diagnosis, failures = examined
        invocation, output, findings, notes = self._invocation, self._output, diagnosis.findings, []
        fails, sick = any(each.severity in self._failing for each in findings), diagnosis.is_grave
        if self._brief:
            lead = f"{name}: " if invocation.among_nodes else ""
            result = Result(names=[brief_line(diagnosis, with_info="info" in self._failing, lead=lead)])
        elif output.structured:
            result = Result(heading | diagnosis_keys(diagnosis) | {"driverErrors": diagnosis.coverage.driver_errors})
        elif output.format is Format.NAME and invocation.among_nodes:
            result = Result(names=[name] if (fails if self._failing else sick) else [])
        elif output.format is Format.NAME:
            result = Result(names=[f"{each.code}={each.subject}" for each in findings])
        elif invocation.in_full and output.headers:
            result = Result(sections=diagnosis_sections(name, diagnosis, output))
        else:
            result = Result(tables=[cause_table(findings) if output.headers else finding_table(findings)])
            if (sick or not self._failing) and (codes := dict.fromkeys(each.code for each in failed_skips(diagnosis))):
                notes.append(Note(f"not checked in full: {', '.join(codes)}."))
        if self._like and not (sick or diagnosis.coverage.failures or self._ignores(name)):
            notes.append(Note(f"its hardware, firmware, drivers and policies are like those in {self._like[0]}."))
        if self._ignored and result.sections:
            notes.append(Note(f"--ignore leaves out {some(self._ignored)}."))
        unchecked = diagnosis.coverage.failures
        marks = [mark for mark, applies in ((_FAILS, fails), (_SICK, sick), (_INCOMPLETE, unchecked)) if applies]
        # With --fail-on never, it is no gate.
        return Report(result, notes, failures, fails, marks, unchecked if self._failing else ())


async def _profile_in(file: str) -> Profile:
    with aiming_at(None):  # advice stays aimed at the node that is examined
        seen = await capture(Settings(snapshot=file), all_sources())
    state, own = diagnose(seen, DEFAULTS)
    if faults := dict.fromkeys(each.code for each in own.findings if each.severity is not Severity.INFO):
        warn(f"{file} is not of a node in good order: it has {some(faults)}.")
    profile = profile_of(seen, state)
    if not profile.counts:
        cause = f"{file} tells nothing of its node's devices, so it can be no model"
        raise Unreadable(cause, "Take the snapshot as root, on a node that works.")
    return profile
