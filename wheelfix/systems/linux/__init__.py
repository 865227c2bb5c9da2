"""Linux: ELF files, the glibc and musl loaders, and the manylinux and musllinux tags."""
