# The small model, from scratch on one GPU. `--teacher` adds distillation. training/train_models.sh runs it.
base: base
network: {features: 16, width4: 32, width8: 48, width16: 64, memory: 32}
loss: {lpips_frames: 1}
training: {rate: 2.0e-3}
