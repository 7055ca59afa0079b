"""Containers with no engine: a folder as the root, entered through namespaces or chroot.

`container.py` is the side that imagebuild calls. The other files run in the small process that it starts
for each command, which begins at `launcher.py`.
"""
