"""Turns a float graph into an integer one. Running it on samples is the caller's part.

`matching` cuts the graph into `units`, `planning` says which of them run in integers, `statistics` records the tensors
between them, `ranges` chooses how each is stored, and `building` writes the new graph. `weights` needs no samples.
"""
