"""`render`: the plan as a Dockerfile."""
