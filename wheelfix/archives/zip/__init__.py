"""Read zip files from many threads, and write them without recompressing unchanged members."""
