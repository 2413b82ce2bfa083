"""Decoders and encoders of event encodings, one module for each."""
