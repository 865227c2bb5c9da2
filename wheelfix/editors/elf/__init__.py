"""Edit ELF files."""
