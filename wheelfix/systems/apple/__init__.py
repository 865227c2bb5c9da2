"""What Apple's systems share: dyld, relinking and the editor."""
