"""The pip packages in a lock."""
