"""Encoders, workspaces and losses."""
