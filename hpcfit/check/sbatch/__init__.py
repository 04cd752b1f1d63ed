"""Reading a hand-written sbatch script, without running it."""
