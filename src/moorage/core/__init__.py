"""The data model, errors, limits, redaction, and helpers for JSON, time and text that every other package uses."""
