"""The checks that Windows adds to the common rules: one file for each rule."""
