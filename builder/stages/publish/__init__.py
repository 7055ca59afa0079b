"""Sealed images leave the cache for a registry or an OCI layout, and their layers come back from one."""
