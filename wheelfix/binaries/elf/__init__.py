"""Read ELF files."""
