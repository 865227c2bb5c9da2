"""The bare root of --test: how it is filled and entered, and what a run failed to find in it."""
