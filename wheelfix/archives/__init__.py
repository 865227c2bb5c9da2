"""Open and write packages: wheels, conda archives and directories."""
