"""Hash-locked, reproducible and verified container images for Ray. The API is `builder.pipeline`."""
