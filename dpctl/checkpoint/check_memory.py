"""What the kubelet does with a memory state file. A bad one stops it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.checkpoint.check_formats import ignored_pod_level_problem
from dpctl.checkpoint.memory import MemoryEntry, MemoryState, NodeMemory
from dpctl.checkpoint.memory_ledger import Nodes, charged, counted_at_start, emptied, has_place, idle_machine, outermost
from dpctl.checkpoint.pod_level import ignores_pod_level
from dpctl.checkpoint.problems import (
    NO_MACHINE,
    NO_VERSION,
    Effect,
    FileFinding,
    FindingOrSkip,
    Target,
    drop_advice,
    policy_problem,
)
from dpctl.model.findings import SkippedCheck
from dpctl.model.ordering import format_ranges
from dpctl.model.pods import MemoryBlock

_CORRECT = "Undo the edit, and remove a pod with `dpctl checkpoint repair --drop-pod`, which keeps the sums right."


def check_memory(state: MemoryState, target: Target) -> Iterator[FindingOrSkip]:
    if target.config is None:
        yield SkippedCheck("policy", target.why_no_config)
    if state.policy not in ("None", "Static"):
        yield _inconsistent("policy-invalid", f"its policy is {state.policy[:40]!r}, which is neither None nor Static")
    elif target.config and target.config.memory_policy != state.policy:
        yield policy_problem("memory", state.policy, target.config.memory_policy, (e.pod_uid for e in state.entries))
    if state.policy != "Static":
        return
    if ignores_pod_level(state, target):
        of_containers = tuple(entry for entry in state.entries if entry.container is not None)
        if _adds_up(state.nodes, of_containers):
            state = replace(state, entries=of_containers)
        else:
            yield ignored_pod_level_problem(state, target)
    yield from _check_entries(state, target)
    if state.nodes and (target.config is None or target.config.memory_policy == "Static"):
        yield from _check_machine(state, target)


def expected_idle(state: MemoryState, target: Target) -> Nodes | None:
    """What the kubelet will find at its next start; None if the machine cannot be seen."""
    if target.machine is None or any(node.memory_bytes is None for node in target.machine.nodes):
        return None
    stored = (
        MemoryBlock(k, t.system_reserved, (n,)) for n, node in state.nodes.items() for k, t in node.tables.items()
    )
    return idle_machine(target.machine, target.config.reserved_memory if target.config else stored)


def _check_entries(state: MemoryState, target: Target) -> Iterator[FindingOrSkip]:
    counted = counted_at_start(state.entries)
    overlooked = sorted({entry.pod_uid for entry in state.entries} - {entry.pod_uid for entry in counted})
    if overlooked and not _adds_up(state.nodes, counted) and _adds_up(state.nodes, outermost(state.entries)):
        message = f"pod {', '.join(overlooked)} has memory but no container, so the kubelet's sums will leave it out"
        yield FileFinding("memory-inconsistent", Effect.EXIT, message, f"To go on, {drop_advice(overlooked)}.", True)
        return
    if wrong_sums := list(_check_sums(state.nodes, counted)):
        yield from wrong_sums
        return
    afresh = charged(emptied(state.nodes), counted)[0]
    uneven = any(node.tables != afresh[number].tables for number, node in state.nodes.items())
    # The kubelet itself leaves this when a pod ends whose memory spanned nodes. From 1.32 it compares sums.
    if uneven and target.version is None:
        yield NO_VERSION
    elif uneven and target.before(32):
        message = f"memory that spans nodes is spread otherwise than kubelet {target.version} would spread it afresh"
        yield FileFinding("memory-uneven", Effect.EXIT, message, "Even it out with `dpctl checkpoint repair`.")


def _adds_up(nodes: Nodes, entries: Sequence[MemoryEntry]) -> bool:
    return not any(_check_sums(nodes, entries))


def _check_sums(nodes: Nodes, entries: Sequence[MemoryEntry]) -> Iterator[FileFinding]:
    homeless = [entry for entry in entries if not all(has_place(nodes, block) for block in entry.blocks)]
    for entry in homeless:
        owner = f"container {entry.container} in pod {entry.pod_uid}" if entry.container else f"pod {entry.pod_uid}"
        yield _inconsistent("memory-inconsistent", f"{owner} has memory of a node or type that the file lacks")
    if homeless:
        return
    expected = charged(emptied(nodes), entries)[0]
    for number, node in nodes.items():
        due = expected[number]
        if node.assignments != due.assignments:
            wrong = f"counts {node.assignments} blocks where the entries have {due.assignments}"
        elif sorted(node.cells) != sorted(due.cells):
            wrong = f"has the cells [{format_ranges(node.cells)}] where the entries make [{format_ranges(due.cells)}]"
        elif kind := next(
            (k for k in node.tables if _used(nodes, due.cells, k) != _used(expected, due.cells, k)), None
        ):
            wrong = f"has free and reserved {kind} that do not match the entries"
        elif not _allocatable_adds_up(node):
            wrong = "has an allocatable size that is not its total less what is set aside"
        else:
            continue
        yield _inconsistent("memory-inconsistent", f"node {number} {wrong}")


def _allocatable_adds_up(node: NodeMemory) -> bool:
    in_huge_pages = sum(table.total for kind, table in node.tables.items() if kind != "memory")
    for kind, table in node.tables.items():
        set_aside = table.system_reserved
        if kind == "memory":
            set_aside += in_huge_pages
        if table.allocatable != table.total - set_aside:
            return False
    return True


def _used(nodes: Nodes, group: tuple[int, ...], kind: str) -> tuple[int, int]:
    tables = [nodes[number].tables[kind] for number in group if kind in nodes[number].tables]
    return sum(table.reserved for table in tables), sum(table.free for table in tables)


def _check_machine(state: MemoryState, target: Target) -> Iterator[FindingOrSkip]:
    if (idle := expected_idle(state, target)) is None:
        yield NO_MACHINE
        return
    unfit = charged(idle, counted_at_start(state.entries))[1]
    fix = (
        f"Undo that change, or {drop_advice(e.pod_uid for e in unfit)}." if unfit else "Undo that edit or that change."
    )
    for message in _differences(state.nodes, idle):
        yield FileFinding("memory-changed", Effect.EXIT, message, fix)
    for number in sorted(state.nodes.keys() & idle.keys()):
        was, now = state.nodes[number].tables, idle[number].tables
        for kind in sorted(was.keys() & now.keys()):
            if was[kind].system_reserved != now[kind].system_reserved:
                message = (
                    f"the kubelet reserves {now[kind].system_reserved} bytes of {kind} on node {number}, "
                    f"and the file says {was[kind].system_reserved}"
                )
                yield FileFinding("memory-changed", Effect.EXIT, message, fix, setting="reservedMemory")


def _differences(stored: Nodes, idle: Nodes) -> Iterator[str]:
    if stored.keys() != idle.keys():
        yield f"it has NUMA nodes {format_ranges(stored)}, and the machine {format_ranges(idle)}"
    for number in sorted(stored.keys() & idle.keys()):
        was, now = stored[number].tables, idle[number].tables
        for kind in sorted({*was, *now}):
            if kind not in was or kind not in now:
                yield f"{kind} of node {number} is only {'in the file' if kind in was else 'on the machine'}"
            elif was[kind].total != now[kind].total:
                yield f"node {number} has {now[kind].total} bytes of {kind}, and the file says {was[kind].total}"


def _inconsistent(code: str, message: str) -> FileFinding:
    return FileFinding(code, Effect.EXIT, message, _CORRECT, inconsistent=True)
