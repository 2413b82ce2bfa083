"""Schedules the pipeline's stages for a live stream. It owns the threads, queues and statistics."""
