"""Models in a local folder: their content hash, and each node's copy."""
