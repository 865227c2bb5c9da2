"""Read, edit and sign Mach-O files, and verify the edits."""
