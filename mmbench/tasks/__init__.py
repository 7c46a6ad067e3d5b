"""The task families. Each has its method interface, dataset records, readers, metrics and demo data."""
