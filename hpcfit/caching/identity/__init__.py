"""Telling one dataset from another, so that only equal ones share a cache."""
