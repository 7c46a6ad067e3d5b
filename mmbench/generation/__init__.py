"""Text from a vision-language model, local or served, for the data pipelines of plugins."""
