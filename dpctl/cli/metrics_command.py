import asyncio
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import typer

from dpctl.cli.options import ExpectOption, IgnoreOption, Invocation, expectations, ignored_codes, seconds
from dpctl.cli.running import run_long
from dpctl.errors import DpctlError, InvalidRequest, as_failure
from dpctl.render.output import Format, Output, complain, write_bytes
from dpctl.settings import Settings

_SHORTEST_INTERVAL = 1


def metrics(
    invocation: Invocation,
    textfile: Annotated[
        str | None, typer.Option(metavar="PATH", help="Write this file atomically, for node_exporter.")
    ] = None,
    every: Annotated[
        float | None, typer.Option(metavar="TIME", parser=seconds, help="Write it again at this interval, for ever.")
    ] = None,
    ignore: IgnoreOption = None,
    expect: ExpectOption = None,
    rules: Annotated[bool, typer.Option("--rules", help="Print alert rules for these metrics; reads no node.")] = False,
) -> None:
    """Print metrics, or alert rules, for Prometheus.

    \b
    Examples:
      dpctl metrics
      dpctl metrics --textfile /var/lib/node_exporter/dpctl.prom --every 30s
      dpctl metrics --rules > dpctl-rules.yaml
    """
    if rules:
        from dpctl.render.alert_rules import alert_rules

        if textfile or every or ignore or expect:
            raise InvalidRequest("--rules only prints the rules", "Give the other options where the metrics are made.")
        (invocation.output if invocation.output.structured else Output(Format.YAML)).show_document(alert_rules())
        return
    ignored, expected = ignored_codes(ignore or ()), expectations(expect or ())
    check_textfile(textfile, every)
    if invocation.output.format is not Format.TABLE:
        raise InvalidRequest("metrics are always Prometheus text", "Leave out -o.")
    if every and (invocation.settings.direct or invocation.settings.socket):
        raise InvalidRequest(
            "a plugin's stream must never be opened again and again", "Leave out --direct and --socket."
        )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # as a container's first process, it would be ignored
    run_long()
    with invocation.node() as settings:
        publisher, said = (
            _Publisher(replace(settings, resting={}), textfile, ignored, expected, streams=not every),
            None,
        )
        while True:
            began = time.monotonic()
            failure = publisher.publish()
            if failure and not every:
                raise failure
            if not every:
                return
            if failure and failure != said:
                complain(failure)
            said = failure
            time.sleep(max(began + every - time.monotonic(), 0))


def check_textfile(textfile: str | None, every: float | None) -> None:
    if every and (not textfile or every < _SHORTEST_INTERVAL):
        raise InvalidRequest("--every rewrites a file, at most once a second", "Give --textfile PATH --every 30s.")
    if textfile is not None and (os.path.isdir(textfile or ".") or not textfile.endswith(".prom")):
        raise InvalidRequest("node_exporter reads only files whose names end in .prom", "Give --textfile such a name.")


@dataclass
class _Publisher:
    settings: Settings
    textfile: str | None
    ignored: Sequence[str]
    expected: Mapping[str, int]
    streams: bool
    # The node's name, and the time.
    last_good: tuple[str, float] | None = None

    def publish(self) -> DpctlError | None:
        """A file is written even for a node that cannot be read, so that old figures do not pass for current."""
        from dpctl.actions.diagnose import settled_diagnosis
        from dpctl.judge.catalogue import all_checks
        from dpctl.node.require import api_errors
        from dpctl.render.metrics import metrics_text
        from dpctl.subjects.health.sources import COUNTERS

        reading, failure, counters = None, None, None
        try:
            asking = settled_diagnosis(
                replace(self.settings, ignore=self.ignored), streams=self.streams, expect=self.expected
            )
            seen, reading = asyncio.run(asking)
            self.last_good, counters = (seen.paths.node_name, seen.taken), seen[COUNTERS].value
        except Exception as error:
            failure = as_failure(error)
        text = metrics_text(
            reading, {code: entry.severity for code, entry in all_checks().items()}, self.last_good, counters
        ).encode()
        if self.textfile is None:
            write_bytes(b"" if failure else text)
        elif unwritten := _write(self.textfile, text):
            return unwritten
        return next(iter(api_errors(reading[0])), None) if reading else failure


def _write(textfile: str, text: bytes) -> DpctlError | None:
    from dpctl.actions.atomic import commit, staged

    try:
        with staged(textfile, text) as temporary:
            os.chmod(temporary, 0o644)  # node_exporter is another user
            commit(temporary, textfile)
    except OSError as error:
        return DpctlError(f"cannot write {textfile}: {(error.strerror or '').lower()}", "Check its folder.")
    return None
