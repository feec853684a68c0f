"""Moorage behind the session interfaces of agent SDKs: one module for each, and one extra of the same name."""
