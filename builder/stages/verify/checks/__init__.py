"""One file for each check: a pytest function under `@check`, found by being in this folder."""
