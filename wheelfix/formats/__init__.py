"""Read, edit and verify the bytes of binaries, with one folder for each file format."""
