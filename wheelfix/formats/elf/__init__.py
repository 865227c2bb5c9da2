"""Read, edit and prove ELF files."""
