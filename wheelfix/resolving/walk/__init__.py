"""Follow the loader from each entry point of a package, and build the dependency graph."""
