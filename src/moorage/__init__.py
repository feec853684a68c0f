"""Moorage: one durable home for AI-agent sessions."""

from moorage.errors import MoorageError

__all__ = ["MoorageError"]
