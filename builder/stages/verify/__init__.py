"""Prove an image by running Ray in it. `suite.verify_image` is the way in."""
