"""Find the plugins and data that a library reads, and the variables that point to them."""
