"""`mmbench describe-boxes`: the O365-Caption pipeline, from detection labels to expressions."""
