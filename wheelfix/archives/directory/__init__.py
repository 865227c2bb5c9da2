"""Directories and single binaries."""
