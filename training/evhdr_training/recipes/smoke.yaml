# A narrow network in about two minutes on a CPU, with no download.
network: {features: 16, width4: 32, width8: 32, width16: 48, memory: 16}
loss: {lpips: 0}
data: {batch: 4, frames: 6, size: 64, large_share: 0, streams: 4, longest: 8, tiles: 24, causal: 0, scene_cuts: 0}
simulator:
  substeps: 1
  objects: 1
  stops: 0.1
  sparse: 0
  still: 0
  wide_range: 0
  changing_light: 0
  slowest: 1
  fastest: 5
  very_slow: 0
  very_fast: 0
  time_dilation: 0
training: {rate: 4.0e-3, epochs: 5, sequences_per_epoch: 400, validation: 2}
