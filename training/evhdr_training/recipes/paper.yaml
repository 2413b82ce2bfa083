# Zou, Zheng, Takatani and Fu, CVPR 2021: L1 + 2 LPIPS + 0.2 Lc, and the published optimisation.
loss:
  l1: 1
  lpips: 2
  consistency: 0.2
  gradients: 0
  flicker: 0
  level: 0
  normalise: false
  local_contrast: false
  lpips_frames: 0
data: {batch: 4, large_share: 0, longest: 1, streams: 1, causal: 0, scene_cuts: 0}
training:
  initialisation: kaiming
  optimiser: adam
  momentum: 0.9
  rate: 1.0e-4
  schedule: steps
  decay_epochs: 50
  epochs: 100
  clip: 0
  sequences_per_epoch: 2000  # not from the paper: simulated data has no natural epoch
