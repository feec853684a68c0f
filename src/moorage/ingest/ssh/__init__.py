"""Sync from another machine over ssh. Nothing is installed or written there."""
