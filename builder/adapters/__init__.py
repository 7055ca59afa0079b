"""All contact with the outside: engine, registry, network, disk and processes."""
