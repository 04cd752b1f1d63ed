# Frontier (OLCF). Slurm counts each half of an MI250X as a GPU.
name: frontier
cores: 56  # The first core of each 8 is reserved.
threads_per_core: 2
sockets: 1
cpu_model: AMD Optimized 3rd Gen EPYC
avx512: false
memory: 480G  # 512 GB installed
gpus: 8
gpu_vendor: amd
gpu_model: mi250x
gpu_memory: 64G
numa:
  0: 1-7,9-15
  1: 17-23,25-31
  2: 33-39,41-47
  3: 49-55,57-63
gpu_numa: [3, 3, 1, 1, 0, 0, 2, 2]
source:
  - https://docs.olcf.ornl.gov/systems/frontier_user_guide.html
  - https://docs.olcf.ornl.gov/software/analytics/pytorch_frontier.html
unconfirmed: [memory, site.whole_nodes]
site:
  partition: batch
  constraint: nvme  # Mounts the node's disks.
  max_time: 2h
  whole_nodes: true
  smt: off
  memory_request: none
  launcher: srun  # The centre advises against torchrun.
  scratch: /mnt/bb/$USER
  env:
    NCCL_SOCKET_IFNAME: hsn0,hsn1,hsn2,hsn3
    MIOPEN_USER_DB_PATH: /tmp/miopen-$SLURM_JOB_ID
    MIOPEN_CUSTOM_CACHE_DIR: /tmp/miopen-$SLURM_JOB_ID
  notes:
    - The 2 h limit is for up to 91 nodes; the partition `extended` allows 24 h on up to 64.
    - Across nodes, load the centre's RCCL plugin and its variables in `setup`.
