"""Plan to script."""
