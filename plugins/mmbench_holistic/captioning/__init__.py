"""`mmbench caption`: several kinds of caption for each picture."""
