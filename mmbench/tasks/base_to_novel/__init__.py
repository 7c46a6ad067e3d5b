"""Few-shot classification with a frozen backbone: on the classes trained on, on others, and on other data."""
