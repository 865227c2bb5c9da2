"""Edit, sign and join Mach-O files."""
