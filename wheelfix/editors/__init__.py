"""Change one binary from the linkage it has to the linkage that is wanted."""
