# NVIDIA DGX A100 with 80G GPUs, at any site.
name: dgx-a100
cores: 128
threads_per_core: 2
sockets: 2
cpu_model: AMD EPYC 7742
avx512: false
memory: 1900G  # 2 TB installed
gpus: 8
gpu_model: a100
gpu_memory: 80G
numa:
  0: 0-15
  1: 16-31
  2: 32-47
  3: 48-63
  4: 64-79
  5: 80-95
  6: 96-111
  7: 112-127
gpu_numa: [3, 3, 1, 1, 7, 7, 5, 5]
source: NVIDIA's system description in https://github.com/mlcommons/inference_results_v3.0
unconfirmed: [threads_per_core, memory, numa, gpu_numa]
