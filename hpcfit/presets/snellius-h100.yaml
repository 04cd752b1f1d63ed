# Snellius (SURF): the partition gpu_h100.
name: snellius-h100
cores: 64
memory: 720G
gpus: 4
gpu_model: h100
source: https://servicedesk.surf.nl/wiki/spaces/WIKI/pages/30660209/Snellius+partitions
unconfirmed: [threads_per_core, sockets]
site:
  partition: gpu_h100
