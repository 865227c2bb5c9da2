"""Render reports for terminals, files and CI. Nothing here judges or repairs."""
