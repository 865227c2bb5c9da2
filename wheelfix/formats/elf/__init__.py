"""Read and edit ELF files, and verify the edits."""
