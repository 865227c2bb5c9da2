"""The load test of --test: install a package in isolation, and try it with the real loader."""
