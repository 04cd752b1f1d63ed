"""Datasets: their size, and the sample cache."""
