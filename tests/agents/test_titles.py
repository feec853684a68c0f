"""A title that is made from a prompt leaves out the prompt's boilerplate."""

import pytest

import moorage
from moorage.formats import titles
from tests.support.transcripts import claude, codex, codex_header, codex_turn, prompt, uuid


@pytest.mark.parametrize(
    "text",
    [
        "Plan: Fix the cart",
        "## Implementation Plan: Fix the cart",
        "Implement the following plan: # Plan: Fix the cart",
        "# Plan\n\n**Fix** the [cart](https://example.com/cart)",
        "❯ Fix the\\\ncart",
        "> - Fix the cart",
        "```text\nFix the cart\n```",
        "[Image #1] Fix the cart [Pasted text #2 +40 lines]",
        "<image name=[Image #1]></image>Fix the cart",
        "You are a highly experienced developer.\n\nFix the cart",
    ],
)
def test_boilerplate_is_left_out(text):
    assert titles.from_prompt(text) == "Fix the cart"


@pytest.mark.parametrize(
    "text",
    [
        "Plan the release",
        "Plan::new() panics",
        "#158 is failing",
        "-v does nothing",
        "Lint **/*.py and src/**/a, then compute 2**3**4",
        "Why is handlers[0](https://a.example) wrong?",
        "You are a pirate",
        "Fix: <b> is not escaped in `cart`",
    ],
)
def test_what_only_looks_like_boilerplate_stays(text):
    assert titles.from_prompt(text) == text


def test_a_pasted_command_loses_its_wrapper():
    pasted = (
        "<command-message>review</command-message>\n<command-name>/review</command-name><command-args>7</command-args>"
    )
    assert titles.from_prompt(pasted) == "/review 7"


def test_sessions_of_every_source_get_such_titles(home):
    plan = "Implement the following plan:\n\n# Implementation Plan\n\n## Context\nThe cart is slow\n\n## Steps"
    claude(home.claude, 1, [prompt(1, plan)])
    claude(home.claude, 2, [prompt(11, "[Image #1]"), prompt(12, "What is this?")])
    codex(home.codex, "c", [codex_header("c"), *codex_turn(1, "# Plan: Add a cart", 1)])
    with moorage.open() as store:
        store.create("chat").append({"role": "user", "content": "## Refund an order"})
    assert {id: session["title"] for id, session in home.sessions().items()} == {
        uuid(1): "The cart is slow",
        uuid(2): "What is this?",
        "c": "Add a cart",
        "chat": "Refund an order",
    }
