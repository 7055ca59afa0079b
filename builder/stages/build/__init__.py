"""From a plan to sealed layers, and an image in the engine."""
