"""conda packages and environments."""
