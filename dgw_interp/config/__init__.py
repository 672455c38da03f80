"""Frozen settings and the papers' presets. Nothing here imports torch."""
