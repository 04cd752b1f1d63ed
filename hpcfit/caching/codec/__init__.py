"""Turning a sample into bytes, and back."""
