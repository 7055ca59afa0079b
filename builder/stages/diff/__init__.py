"""What changed between two locks, why each package is there, and what a node would pull."""
