"""Verify an image by running Ray in it. The entry point is `suite.verify_image`."""
