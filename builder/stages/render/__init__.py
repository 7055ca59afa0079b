"""From a spec and its lock to a plan of stages, and from the plan to a Dockerfile and its context."""
