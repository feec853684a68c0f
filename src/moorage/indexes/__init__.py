"""Data that is derived from stored entries, and can be rebuilt from them."""
