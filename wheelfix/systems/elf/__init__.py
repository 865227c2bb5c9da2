"""What all ELF systems share: search path syntax, relinking and the editor."""
