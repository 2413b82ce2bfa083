# Fine-tunes --init for under an hour on one CPU core.
loss: {lpips_frames: 1}
data: {batch: 2, frames: 8, size: 96, large_size: 160, large_share: 0.25, streams: 4, longest: 12, coast: 1, tiles: 300}
simulator: {substeps: 2, objects: 2, wide_range: 0.4, fastest: 8}
training: {rate: 8.0e-5, epochs: 4, sequences_per_epoch: 500, validation: 4}
