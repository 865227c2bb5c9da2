"""Follow a loader through the installed package, and find what a repair could supply."""
