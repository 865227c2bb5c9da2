"""Read directories, environments and single binaries, and repair them in place."""
