"""Parsing and evaluating bash, without running it."""
