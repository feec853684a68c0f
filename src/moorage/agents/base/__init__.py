"""The interfaces that every agent implements, and the registry that loads agents. Start with `spec.py`."""
