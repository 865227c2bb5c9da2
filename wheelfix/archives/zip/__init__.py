"""Zip files, read from many threads and written without inflating what stays."""
