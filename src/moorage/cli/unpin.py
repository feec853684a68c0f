"""The `moorage unpin` command."""

from moorage.cli.pin import build_command

unpin_command = build_command("unpin", pinned=False, help_text="Let retention limits erase pinned sessions again.")
