"""Read and write conda packages, and the records of those that an environment has installed."""
