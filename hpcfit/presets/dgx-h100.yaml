# NVIDIA DGX H100, at any site.
name: dgx-h100
cores: 112
threads_per_core: 2
sockets: 2
cpu_model: Intel Xeon Platinum 8480C
avx512: true
memory: 1900G  # 2 TB installed
gpus: 8
gpu_model: h100
gpu_memory: 80G
source: NVIDIA's system description in https://github.com/mlcommons/inference_results_v3.1
unconfirmed: [threads_per_core, memory]
