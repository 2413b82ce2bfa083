# The base model, from `--init shipped` on one GPU. training/train_models.sh runs it.
loss: {gradients: 0.35, gradient_scales: 6, lpips_stages: 4}
data: {large_width: 416, large_batch: 4, large_share: 0.33, streams: 36, longest: 40, tiles: 5000}
simulator:
  stops: 0.32
  longest_stop: 640
  sparse: 0.02
  wide_range: 0.24
  flicker: 0.21
  slowest: 0.4
  fastest: 13
  objects: 5
training: {rate: 9.0e-4, epochs: 6, sequences_per_epoch: 64000, save_interval: 500}
