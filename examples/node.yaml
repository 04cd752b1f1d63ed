# One kind of compute node. `hpcfit detect` writes such a file for yours.
name: example
cores: 48
sockets: 2
avx512: true
memory: 500G
gpus: 4
gpu_model: h100
gpu_memory: 80G
numa:
  0: 0-23
  1: 24-47
gpu_numa: [0, 0, 1, 1]

job:
  workers: 4
