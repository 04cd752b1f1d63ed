# Killarney (Digital Research Alliance of Canada): the standard tier.
name: killarney-l40s
cores: 64
threads_per_core: 1
sockets: 2
cpu_model: Intel Xeon Gold 6338
avx512: true
memory: 480G  # 512 GB installed
gpus: 4
gpu_model: l40s
gpu_memory: 48G
source: https://docs.alliancecan.ca/wiki/Killarney
unconfirmed: [threads_per_core, memory]
site:
  gpu_type: l40s
  scratch: $SLURM_TMPDIR
  notes:
    - Jobs need an account named aip-PI.
