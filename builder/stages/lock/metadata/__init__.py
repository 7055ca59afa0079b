"""Reads licences, source packages and bundled packages out of the locked files, for metadata.json."""
