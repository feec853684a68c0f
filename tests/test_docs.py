import re

import pytest

from moorage.cli import COMMANDS
from tests.support import reference
from tests.support.docs import PAGES, timeless, with_fresh_output
from tests.support.home import ROOT


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_show_real_output_and_links_lead_somewhere(home, page):
    text = page.read_text(encoding="utf-8")
    assert timeless(text) == timeless(with_fresh_output(page, home))
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / target if target else page).read_text(encoding="utf-8", errors="replace")
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked.lower()


def test_every_command_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES if page.name not in reference.PAGES)
    assert [name for name in COMMANDS if not re.search(f"(moorage|scripts/run) {name}", manual)] == []


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_generated_page_is_up_to_date(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == "\n".join(reference.PAGES[name]()), "run scripts/docs"


def test_the_architecture_names_only_files_that_are_there():
    text = (ROOT / "ARCHITECTURE.md").read_text(encoding="utf-8").partition("## Tests")[0]
    named = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    assert len(named) > 50
    assert [name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "src/moorage"))] == []
