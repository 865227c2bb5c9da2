"""Options and policies: where they come from, and whether they make sense."""
