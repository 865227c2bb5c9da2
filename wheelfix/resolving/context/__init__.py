"""The inputs for judging one package: its files, its options and its target system."""
