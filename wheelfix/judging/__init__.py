"""Run the rules on a package, and give each finding its final severity."""
