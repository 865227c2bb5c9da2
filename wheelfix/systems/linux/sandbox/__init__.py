"""The bare root of --test: what it holds, how it is entered, and what was missed in it."""
