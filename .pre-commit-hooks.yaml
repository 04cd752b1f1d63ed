- id: hpcfit-check
  name: hpcfit check
  description: Find mistakes of Slurm and PyTorch in sbatch scripts.
  entry: hpcfit check
  language: python
  types: [text]
  files: \.(sbatch|slurm|sh)$
