"""The steps from a spec to a pinned manifest."""
