"""The sandbox of --test: how its root folder is filled and entered, and what a run missed in it."""
