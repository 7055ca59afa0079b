"""Released names, which stay importable here. The importers are in `builder.stages.init`."""
