"""Pretrained encoders with their preprocessing, and the cache of their outputs."""
