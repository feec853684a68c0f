"""The model, errors, settings, and helpers for time and text, which every other package uses."""
