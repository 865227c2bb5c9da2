"""Read and edit PE files."""
