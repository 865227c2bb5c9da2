"""The machine that wheelfix runs on, as opposed to the one that a package is for."""
