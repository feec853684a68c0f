"""Making a session's title out of its first prompt, without the boilerplate that says nothing about the session."""

import re

from moorage.core import limits
from moorage.formats import values

_READ_CHARACTERS = limits.TITLE_CHARS * 8
# Each of these is replaced wherever it occurs, in this order. They are compiled on first use.
_REPLACEMENTS = (
    # A slash command in the tags that Claude Code wraps it in.
    (r"<command-message>[^<]*</command-message>|</?command-(?:name|args)>", " "),
    # What an agent leaves in place of an attachment.
    (r"\[(?:Image(?: #?\d+|: [^\]\n]*)|Pasted (?:text|Content) [^\]\n]*)\]|<image name=[^<>\n]*>|</image>", " "),
    (r"\\\n", "\n"),  # a line that was continued with a backslash
    # Markdown: fences and rules, headings, bold text, and links.
    (r"(?m)^(?:```[\w+-]*|-{3,}|={3,})[ \t]*$", ""),
    (r"(?m)^#{1,6}[ \t]+", ""),
    (r"(?<![\w*/])\*\*(?=[\w`])([^*\n]+)\*\*(?![\w*/])", r"\1"),
    (r"(?<![\w\]])!?\[([^\[\]\n]+)\]\(https?://[^\s()]+\)", r"\1"),
)
# Any number of these are taken off the start.
_OPENINGS = (
    r"\s+",
    r"(?:[>❯›•*-]|#{1,6})[ \t]+",  # a quotation, a pasted shell prompt, a bullet or a heading
    r"(?i:implement the following plan:)",
    r"(?i:(?:implementation )?plan)(?::(?=\s)| [-–—] |[ \t]*\n)",
    r"You are an? [^\n]{1,300}\n[ \t]*\n(?=\s*\S)",  # a paragraph that casts the model in a role
)


def from_prompt(prompt: str | None) -> str | None:
    """Return the title for a session that opens with this prompt, or None if the prompt has nothing to offer."""
    text = (prompt or "").lstrip()
    if len(text) > _READ_CHARACTERS:
        text = text[:_READ_CHARACTERS] + "…"  # the mark lets `mask_title` drop half a credential
    for pattern, replacement in _REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    return values.title(re.sub(f"^(?:{'|'.join(_OPENINGS)})+", "", text))


def of_plan(plan: str) -> str | None:
    """Return the first line of a plan that says more than that it is a plan."""
    lines = plan[:_READ_CHARACTERS].split("\n")
    titles = (from_prompt(f"{line}\n") for line in lines)
    return next((title for title in titles if title and title.lower() not in ("context", "summary", "overview")), None)
