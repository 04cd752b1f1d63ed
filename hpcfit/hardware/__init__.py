"""Build a node description from this machine, from Slurm or from saved command outputs."""
