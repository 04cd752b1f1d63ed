command: train.py {seed}
runs: [{seed: a}, {seed: b}]
time: 12h
data: {path: train.py, size: 1M, preload: off}
training: {samples: 60, batch_size: 1, step_time: 50ms}
