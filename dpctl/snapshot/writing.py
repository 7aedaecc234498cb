"""A Capture as a snapshot: one entry for each source, with what its form keeps."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from dpctl.capture import Capture
from dpctl.errors import Blocked, LeftOut
from dpctl.model.coverage import REDACTED_AWAY
from dpctl.reading.aliases import Aliases
from dpctl.reading.source import Source, private
from dpctl.snapshot.envelope import seal
from dpctl.snapshot.values import save_value
from dpctl.subjects.kubelet.sources import POD_LOGS, POD_RESOURCES, checkpoint_entries, pod_logs_dir
from dpctl.version import __version__


def encode_snapshot(capture: Capture, sources: Iterable[Source[Any]], *, redact: bool = False) -> bytes:
    """With `redact`, each source comes through only by way of its redactor."""
    paths, aliases = capture.paths, _aliases(capture) if redact else None
    unconfirmed = [(code, aliases.of_subject(subject) if aliases else subject) for code, subject in capture.unconfirmed]
    captured = {
        "taken": datetime.fromtimestamp(capture.taken, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "dpctlVersion": __version__,
        "redacted": redact or capture.redacted,
        "leftOut": sorted(capture.left_out),
        "node": paths.node_name,
        "pluginDir": paths.plugin_dir,
        "root": paths.root.value or paths.root.error,
        "pid": paths.pid,
        "flagsSeen": paths.flags_seen,
        "unconfirmed": sorted(unconfirmed),
        "sources": {each.name: _entry(capture, each, aliases) for each in sorted(sources, key=lambda each: each.name)},
    }
    return seal(save_value(captured))


def _entry(capture: Capture, source: Source[Any], aliases: Aliases | None) -> dict[str, Any]:
    reading = capture[source]
    # A failure that follows from what is kept comes again when that is replayed.
    kept, error = source.form.keep(reading), reading.error if reading.raw is None else None
    if aliases is None:
        return {"kept": kept, "error": error}
    kept = None if kept is None else source.redact(kept, aliases)
    if isinstance(error, Blocked):  # a fault of the node, which stays one
        error = _without_pod_names(error, pod_logs_dir(capture))
    elif source.redact is private:
        error = LeftOut(REDACTED_AWAY)
    return {"kept": kept, "error": error}


def _aliases(capture: Capture) -> Aliases:
    pods = [(pod.namespace, pod.name) for pod in capture[POD_RESOURCES].value or ()]
    pods += [(pod.namespace, pod.name) for pod in (capture[POD_LOGS].value or {}).values()]
    return Aliases(
        capture.paths.node_name, pods, (name for each in checkpoint_entries(capture) for name in each.device_ids)
    )


def _without_pod_names(error: Blocked, pod_logs: str) -> Blocked:
    if not error.path.startswith(f"{pod_logs}/"):
        return error
    return Blocked(f"a read in {pod_logs} did not return", error.next_step, path=pod_logs)
