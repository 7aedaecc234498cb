"""Compares two snapshots."""

from dpctl.actions.diagnose import settled_diagnosis
from dpctl.judge.compare import Diagnosed, compare
from dpctl.model.changes import Comparison
from dpctl.settings import Settings


async def compare_snapshots(before: str | bytes, after: str | bytes, *, direct: bool) -> Comparison:
    """Each is a path, or what came on standard input."""
    sides = []
    for snapshot in (before, after):
        seen, (state, diagnosis) = await settled_diagnosis(Settings(snapshot=snapshot, direct=direct))
        sides.append(Diagnosed(snapshot if isinstance(snapshot, str) else "standard input", seen, state, diagnosis))
    return compare(*sides)
