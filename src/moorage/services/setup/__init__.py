"""`moorage setup`: adding Moorage to agents' settings, and taking it out again. Start with `steps.py`."""
