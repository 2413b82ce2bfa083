network:
  neighbours: 1
  features: 4
  width4: 4
  width8: 4
  width16: 4
  memory: 4
  alignment: true
  attention: true
  lstm: true
loss:
  l1: 0.9
  lpips: 0.0
  consistency: 0.0
  gradients: 0.3
  flicker: 0.6
  level: 0.02
  normalise: false
  lpips_frames: 1
data:
  batch: 1
  frames: 2
  size: 32
  large_size: 64
  large_share: 0.0
  streams: 1
  longest: 4
  coast: 1
  causal: 0.25
  real: 0.4
  tiles: 1
simulator:
  stops: 0.2
  longest_stop: 8
  sparse: 0.0
  wide_range: 0.1
  flicker: 0.2
  slowest: 1.0
  fastest: 3.0
  objects: 1
  substeps: 1
training:
  optimiser: muon
  rate: 0.001
  momentum: 0.8
  schedule: steps
  decay_epochs: 7
  epochs: 2
  sequences_per_epoch: 2
  clip: 1.5
  initialisation: kaiming
  unet_updates: 3
  validation: 0
  graphs: false
  seed: 5
