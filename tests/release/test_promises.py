"""Whatever a release offered is still offered. Each folder here is one release, as record.py saw it.

More may be added. A failure means that someone's script or saved snapshot would break: mend the code, not the data.
"""

import json
import re
from pathlib import Path

import pytest

import dpctl
from tests.release.contents import differences, snapshot_facts
from tests.release.interface import broken_promises, command_facts, library_facts
from tests.release.output import document_facts, event_keys, lost_keys, metric_facts, run, table_facts, unanswered_keys

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/commands.json"))
# Types that are handed out, but whose names `dpctl` does not export.
RENAMED_TYPES = {"Source": "SourceStatus"}
# What docs/changelog.md gives an upgrade step for.
WITHDRAWN = r"PodSpec lost: (?:\.?has_claims|position 1[0-9]:)"
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def recorded(release, title):
    return json.loads((release / f"{title}.json").read_text())


def each_of(title):
    cases = [
        pytest.param(release, name, facts, id=f"{release.name} {name}")
        for release in RELEASES
        for name, facts in recorded(release, title).items()
    ]
    return pytest.mark.parametrize(("release", "name", "released"), cases)


def doctor_codes(release):
    facts = recorded(release, "metrics")["dpctl_findings"]
    return [fact.removeprefix("code=") for fact in facts if fact.startswith("code=")]


def test_each_release_is_still_here():
    assert {"0.1.0", "0.2.0"} <= {release.name for release in RELEASES}


@each_release
def test_commands_flags_and_arguments(release):
    assert broken_promises(recorded(release, "commands"), command_facts()) == []


@each_release
def test_library(release):
    released = {RENAMED_TYPES.get(name, name): facts for name, facts in recorded(release, "library").items()}
    broken = broken_promises(released, library_facts())
    assert [each for each in broken if not re.match(WITHDRAWN, each)] == []


@each_release
def test_metrics_and_labels(release):
    assert broken_promises(recorded(release, "metrics"), metric_facts(release)) == []


@each_release
async def test_each_of_doctors_codes_can_be_ignored(release):
    settings = dpctl.Settings(snapshot=str(release / "inputs/dead-plugin.json"))
    codes = doctor_codes(release)
    _, diagnosis = await dpctl.diagnose_node(settings, ignore=codes)
    assert codes and not [finding for finding in diagnosis.findings if finding.code in codes]


@each_of("exits")
def test_exit_status(release, name, released):
    result = run(release, name)
    assert result.returncode == released, result.stderr


@each_of("documents")
def test_json_keys(release, name, released):
    now = document_facts(release, released["exits"])
    assert lost_keys(released["keys"], now["keys"]) == []
    assert now["exits"] == released["exits"]


@each_release
def test_event_keys(release):
    assert lost_keys(recorded(release, "events"), event_keys()) == []


@each_release
def test_keys_for_nodes_that_do_not_answer(release):
    assert lost_keys(recorded(release, "unanswered"), unanswered_keys()) == []


@each_of("tables")
def test_new_columns_go_to_the_right(release, name, released):
    now = table_facts(release, name)
    for columns in released["columns"]:
        if " ID " in columns:  # the changelog's step for those that came and went: only the others keep their places
            columns = re.sub(" (?:COUNT|CLAIM|TROUBLE)", "", columns)
        assert any(f"{each} ".startswith(f"{columns} ") for each in now["columns"]), (columns, now["columns"])
    assert released["columns"] and now["exit"] == released["exit"]


@each_of("snapshots")
async def test_a_saved_snapshot_opens_whole(release, name, released):
    now, codes = await snapshot_facts(release, name), doctor_codes(release)
    # The first release showed a DRA driver's devices only among the claims.
    drivers = ["dra.example.com"] if release.name == "0.1.0" else ()
    for title in ("resources", "devices"):
        now[title] = [each for each in now[title] if each[0] not in drivers]
    # A check that is newer than the release may find more, and what it finds may be an earlier cause.
    now["findings"] = [finding for finding in now["findings"] if finding[0] in codes]
    for finding, as_released in zip(now["findings"], released["findings"], strict=True):
        if finding[3] and finding[3][0] not in codes:
            finding[3] = as_released[3]
    assert list(differences(released, now)) == []
