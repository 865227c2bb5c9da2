"""The readers of the CUDA and HIP code that ELF and PE files embed."""
