"""Scores of finished weights: on recordings with frames, and on three simulated trials."""
