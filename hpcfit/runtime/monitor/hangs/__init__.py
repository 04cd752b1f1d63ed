"""Noticing in a node's monitor that a training hangs, and saying where."""
