"""The gate: limits that a model must meet, and a baseline that it must not fall behind."""
