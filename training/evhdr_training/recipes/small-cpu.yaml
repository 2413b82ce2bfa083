# The small model on a CPU, with small crops. Use it with `--teacher` and `--minutes`.
base: small
data: {batch: 4, frames: 12, size: 96, large_size: 160, large_width: 192, large_batch: 1, streams: 12, longest: 12, tiles: 600}
simulator: {substeps: 2}
training: {sequences_per_epoch: 2000, save_interval: 100, validation: 8}
