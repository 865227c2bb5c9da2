"""Findings in, one wanted state out."""
