"""Read and edit PE files, and verify the edits."""
