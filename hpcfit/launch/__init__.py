"""Starting jobs: on Slurm through submitit, or on the machine at hand."""
