"""What runs in the image while it is built, by `build` or the Dockerfile. Standard library only."""
