"""Suites of jobs, run here or on Slurm. Workers write result files, and one process puts them in the database."""
