"""The target systems, one folder each. choice.py imports the one that a package is for."""
