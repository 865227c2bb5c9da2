"""Resolve one needed library: find what the loader would load, or what a repair could supply."""
