"""Trains and evaluates the network that evhdr_ros runs."""
