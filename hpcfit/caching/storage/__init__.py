"""The file that holds a cache: its name, its layout, and reading and writing it."""
