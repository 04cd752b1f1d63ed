"""Turns a plan into a job script."""
