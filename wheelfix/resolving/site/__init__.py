"""Choose this machine's libraries to replace a wheel's own, under the `local` policy."""
