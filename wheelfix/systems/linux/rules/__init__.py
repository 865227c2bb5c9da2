"""The rules that only Linux has, and its checks for the common ones: one file for each rule."""
