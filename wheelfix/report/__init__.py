"""Render reports. Nothing here decides anything."""
