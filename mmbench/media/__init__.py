"""Decoding of video, sound and pictures. Nothing here imports torch."""
