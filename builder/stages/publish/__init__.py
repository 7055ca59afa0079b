"""`push`: a built image goes from the cache to a registry."""
