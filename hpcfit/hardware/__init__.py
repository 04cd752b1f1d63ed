"""This machine, Slurm and saved outputs to a node description."""
