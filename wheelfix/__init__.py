"""Find, repair and prove away what stops native code from loading."""
