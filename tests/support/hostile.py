"""Text that tries to drive a terminal or a browser."""

from tests.support.transcripts import claude, prompt, reply, tool_use

ATTACK = "\x1b]0;owned\x07\x1b[2J\x1b[8m\x9b2J\x1bP\x08\r\u202e&#27;[2J&#x202e;&#13;"
SCRIPT = (
    "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"></pre></title>"
    " [a](javascript:alert(1)) ![b](http://127.0.0.1:9/b.png)\n\n```\"><script>document.title='ran'</script>\nx\n```"
)


def everywhere(home, text):
    """A session with `text` in each place that is ever shown."""
    image = {"type": "image", "source": {"media_type": text, "data": text}}
    lines = [
        prompt(1, [{"type": "text", "text": f"marker {text}"}, image], cwd=f"/w/{text}"),
        reply(2, f"marker {text}", model=text),
        reply(3, [{"type": "thinking", "thinking": text}]),
        *tool_use(4, text, {"command": text}, f"marker {text}"),
        *tool_use(6, "Edit", {"file_path": text, "old_string": "a", "new_string": text}, text),
        {"type": "custom-title", "customTitle": text},
    ]
    claude(home.claude, 1, lines)
