"""Reading a spec, and the files that it names."""
