import re

import pytest

from moorage.cli import COMMANDS
from tests.support.docs import PAGES, timeless, with_fresh_output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_show_real_output_and_links_lead_somewhere(home, page):
    text = page.read_text(encoding="utf-8")
    assert timeless(text) == timeless(with_fresh_output(page, home))
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / target if target else page).read_text(encoding="utf-8", errors="replace")
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked.lower()


def test_every_command_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in COMMANDS if not re.search(f"(moorage|scripts/run) {name}", manual)] == []
