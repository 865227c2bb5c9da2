"""The version number of wheelfix."""

__version__ = "0.1.0"
