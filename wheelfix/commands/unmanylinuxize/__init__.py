"""The unmanylinuxize command: fetch wheels, and repair them for one site."""
