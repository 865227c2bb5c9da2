"""Read, edit, sign and prove Mach-O files."""
