"""From a spec and its lock to the steps that `build` and the Dockerfile both follow."""
