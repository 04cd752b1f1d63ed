"""Finding mistakes in hand-written sbatch scripts."""
