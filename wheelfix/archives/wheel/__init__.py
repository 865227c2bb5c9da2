"""Read and write wheels, and read and edit the Python source in them."""
