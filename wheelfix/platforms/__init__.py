"""Facts about the machines that packages are for: CPUs, tags and what each system provides."""
