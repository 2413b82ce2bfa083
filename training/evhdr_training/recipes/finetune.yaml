# Fine-tunes --init on a GPU, on simulated scenes or on your recordings.
data: {large_share: 0.375}
training: {rate: 5.0e-4, epochs: 12, sequences_per_epoch: 24000}
