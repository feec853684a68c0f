from moorage.cli.pin import command

unpin = command("unpin", False, "Let retention erase sessions that were pinned.")
