"""Copying sessions to a team's store, and erasing the copies with their originals."""
