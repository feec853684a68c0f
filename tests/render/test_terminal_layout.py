"""The wrapping and the Markdown of `moorage show`."""

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from moorage.core.text import without_escapes
from moorage.render import terminal_prose
from moorage.render.terminal_layout import BOLD, Layout, is_narrow

WORDS = st.sampled_from(["a", "word", "x" * 30, "café", "连接池", "🛒", "→", " ", "  ", "\n", "\t"])
MARKUP = st.sampled_from(
    ["one", " ", "\n", "\n\n", "*", "**", "`", "_", "~~", "# ", "- ", "1. ", "> ", "    ", "---", "&#27;", "\\", "池"]
)


def shown(text, width=30):
    return terminal_prose.prose(Layout(width, has_colour=False), "assistant", text)


def test_what_is_taken_for_one_column_wide_is():
    narrow = [character for character in map(chr, range(32, 0x3000)) if character != "\x7f" and is_narrow(character)]
    assert [character for character in narrow if cell_len(character) != 1] == []


@settings(max_examples=300)
@given(st.lists(WORDS).map("".join), st.integers(2, 40))
def test_wrapping_keeps_every_character_within_the_width(text, width):
    plain = Layout(width, has_colour=False).wrapped(text)
    assert "".join("".join(plain).split()) == "".join(text.split())
    assert max(map(cell_len, plain)) <= width
    painted = Layout(width, has_colour=True).wrapped_spans([(text[:3], BOLD), (text[3:], "")])
    assert list(map(without_escapes, painted)) == plain


@settings(max_examples=300)
@given(st.lists(MARKUP).map("".join))
def test_any_markdown_keeps_its_words_and_adds_no_escape_code(text):
    output = "".join(shown(text, 100))
    assert output.count("one") == text.count("one")
    assert "\x1b" not in output


def test_each_kind_of_block_is_laid_out():
    text = """# Plan
Use **bold**, `code` and [a link][it]
in __init__.py

1. First, which is long enough to be wrapped
   - inner
2. Second

> Quoted

```python
if x:
\treturn 1
```

| a | b |
|---|---|
| `1` | 2 |

[it]: https://x.example
"""
    assert shown(text) == [
        *("Plan", ""),
        *("Use bold, code and a link", "(https://x.example)", "in __init__.py", ""),
        *(" 1 First, which is long enough", "   to be wrapped", "    • inner", " 2 Second", ""),
        *("▌ Quoted", ""),
        *("  if x:", "      return 1", ""),
        *(" a  b", " ────", " 1  2"),
    ]


def test_a_style_is_painted_on_each_line_that_it_spans():
    lines = terminal_prose.prose(Layout(10, has_colour=True), "assistant", "so **very bold** `x`")
    assert lines == ["so \x1b[1mvery\x1b[0m", "\x1b[1mbold\x1b[0m \x1b[36mx\x1b[0m"]


def test_text_that_markdown_has_no_place_for_is_shown_as_it_was_typed():
    nested = "".join(f"{'  ' * depth}- item{depth}\n" for depth in range(13))
    assert "item12" in "".join(shown(nested, 100))
    assert shown("Before\n\n| a |\n|---|\n| `x | y` |") == ["Before", "", "  | a |", "  |---|", "  | `x | y` |"]
