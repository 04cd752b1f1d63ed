# Snellius (SURF): the partition gpu_a100.
name: snellius-a100
cores: 72
memory: 480G
gpus: 4
gpu_model: a100
source: https://servicedesk.surf.nl/wiki/spaces/WIKI/pages/30660209/Snellius+partitions
unconfirmed: [threads_per_core, sockets, site.max_time]
site:
  partition: gpu_a100
  max_time: 5d
