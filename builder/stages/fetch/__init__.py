"""`fetch`: the locked files, laid out as the context for a plain `docker build`."""
