"""Scripts that run inside the image, on its Python (3.8 or newer), with only what it has installed.

Each has a `main` that takes and returns JSON values; `run.py` calls it. A probe reports what it saw,
and its check judges that. A probe of one of Ray's libraries is a generator instead: it yields the name of
each everyday use, then tries it, and raises at the first wrong result. What it returns is the answer.
"""
