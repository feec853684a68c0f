"""Sync: find agents' files, notice what changed in them, parse it, and commit it to the store."""
