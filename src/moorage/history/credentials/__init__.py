"""Likely credentials in history: finding them, and masking them."""
