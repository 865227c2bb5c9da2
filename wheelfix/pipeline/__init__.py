"""The stages, joined: what each command does with one input."""
