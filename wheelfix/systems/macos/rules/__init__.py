"""The rules that only macOS has, and its checks for the common ones: one file for each rule."""
