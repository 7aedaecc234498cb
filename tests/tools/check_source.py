"""What `make lint` asks beyond the import layers: no import cycle, and no I/O built-in in a reasoning package."""

import ast
import graphlib
import re
import sys
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[2]
_READERS = re.compile(r"dpctl\.subjects\.(?:\w+\.(?:read|sources)|versions)\b")
_TOUCHING = ("open", "print", "input", "__import__")


def modules(package: Path) -> dict[str, ast.Module]:
    names = {path: ".".join(path.relative_to(package.parent).with_suffix("").parts) for path in package.rglob("*.py")}
    return {name.removesuffix(".__init__"): ast.parse(path.read_text()) for path, name in names.items()}


def import_cycle(trees: dict[str, ast.Module]) -> list[str]:
    """Imports inside functions and for type checkers count too."""
    graph = {name: set() for name in trees}
    for name, tree in trees.items():
        if name == "dpctl":
            continue  # it loads the library on first use
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                graph[name].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name].update(each if each in trees else node.module for each in inner)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as cycle:
        return cycle.args[1]
    return []


def touching_calls(trees: dict[str, ast.Module], pure: list[str]) -> list[str]:
    return [
        f"{name}, line {node.lineno}: {node.id}"
        for name, tree in trees.items()
        if any(f"{name}.".startswith(f"{package}.") for package in pure) and not _READERS.match(name)
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and node.id in _TOUCHING
    ]


def pure_packages() -> list[str]:
    contracts = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    return next(each["source_modules"] for each in contracts if "asyncio" in each.get("forbidden_modules", ()))


if __name__ == "__main__":
    source = modules(PROJECT / "dpctl")
    complaints = [f"I/O in a reasoning package: {call}" for call in touching_calls(source, pure_packages())]
    if cycle := import_cycle(source):
        complaints.append(f"an import cycle: {' <- '.join(cycle)}")
    sys.exit("\n".join(complaints) or None)
