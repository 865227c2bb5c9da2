"""macOS: Mach-O files, dyld, and the macosx tags."""
