"""Stored results, their statistics and their tables. Nothing here imports torch."""
