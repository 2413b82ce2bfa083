"""Batches of sequences, simulated or recorded."""
