"""A seeded event camera simulator: layered scenes are sampled on the host, and rendered by one CPU or CUDA kernel."""
