"""The rules that hold on every system, one file for each. Rules look, and never edit."""
