"""The manual stays true: its examples, its links, and the page that is made from the catalogue."""

import json
import re

import pytest

from tests.harness.manual import PAGES, code_block, examples
from tests.harness.running import PROJECT, Dpctl
from tests.tools.codes_page import codes_page

ON_THE_DEMO = [each for each in examples() if each.place.startswith("demo") or "--demo" in each.command]


@pytest.mark.parametrize("example", ON_THE_DEMO, ids=str)
def test_an_example_prints_what_the_manual_shows(example):
    example.check(Dpctl())


def test_every_example_of_a_symptom_is_run():
    checked = [each for each in examples() if each.page == "symptoms.md" and (each.place or each in ON_THE_DEMO)]
    assert len(checked) == (PROJECT / "docs/symptoms.md").read_text().count("```console") >= 7


@pytest.mark.parametrize(("scenario", "status"), [("healthy", 0), ("idle-fault", 0), ("xid", 1)])
def test_the_problem_detectors_rule_gets_its_status_and_a_line_that_fits(scenario, status):
    monitor = json.loads(code_block("node.md", "json"))
    said = Dpctl()(*monitor["rules"][0]["args"], "--scenario", scenario, exits=status).stdout.strip()
    assert 0 < len(said.encode()) <= monitor["pluginConfig"]["max_output_length"]


def test_the_page_of_codes_is_the_catalogues_text():
    assert (PROJECT / "docs/codes.md").read_text() == codes_page(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (name or page.name)).read_text()
        headings = [re.sub(r"[^\w -]", "", each).lower() for each in re.findall(r"^#+ (.*)", text, re.M)]
        assert not anchor or anchor in [each.replace(" ", "-") for each in headings], f"{name}#{anchor}"
