"""The built-in policies, and the symbol lists that they refer to."""
