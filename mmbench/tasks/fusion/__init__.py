"""Supervised fusion of any number of named modalities, with MultiBench's axes: score, robustness and cost."""
