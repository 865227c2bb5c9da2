"""Read Mach-O files."""
