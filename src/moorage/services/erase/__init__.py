"""Erase sessions, on request or by the retention limits."""
