"""Options and policies: reading them from every source, checking them and combining them."""
