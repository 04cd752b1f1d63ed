"""Measuring and judging: report, tune and doctor."""
