# Five trainings at once on four GPUs:
#   hpcfit submit tamia examples/five-folds.yaml --account aip-NAME
# If one fails, add `--resume JOBID` to start only that one again.
name: folds
command: examples/train.py --fold {index} --num-workers {workers}
runs: 5
gpu_memory_per_run: 30G
time: 12h
