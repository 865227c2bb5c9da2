"""Turn the fixes that the rules propose into one plan: the wanted state of the package."""
