network:
  neighbours: 0
  features: 2
  width4: 2
  width8: 2
  width16: 2
  memory: 2
  alignment: true
  attention: true
  lstm: true
loss:
  l1: 1.0
  lpips: 0.0
  consistency: 0.0
  gradients: 0.4
  flicker: 0.7
  level: 0.01
  normalise: true
  lpips_frames: 2
data:
  batch: 4
  frames: 3
  size: 32
  large_size: 384
  large_share: 0.0
  streams: 4
  longest: 8
  coast: 0
  causal: 0.0
  real: 0.5
  tiles: 2
simulator:
  stops: 0.1
  longest_stop: 4000
  sparse: 0.0
  wide_range: 0.0
  flicker: 0.1
  slowest: 1.0
  fastest: 5.0
  objects: 1
  substeps: 1
training:
  optimiser: muon
  rate: 0.004
  momentum: 0.9
  schedule: linear
  decay_epochs: 50
  epochs: 2
  sequences_per_epoch: 8
  clip: 2.0
  initialisation: scaled
  unet_updates: 2000
  validation: 0
  graphs: true
  seed: 0
