"""The last release, out of the repository's history."""

import subprocess
from pathlib import Path

from tests.harness.running import PROJECT

RELEASE = "69e5447"


def is_in_history() -> bool:
    """A shallow clone lacks it."""
    return subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=PROJECT, capture_output=True).returncode == 0


def released_source(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", RELEASE], cwd=PROJECT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
