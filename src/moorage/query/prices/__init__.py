"""Prices: where a model's rates come from, and how they are applied to token counts."""
