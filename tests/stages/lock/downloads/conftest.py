from tests.downloading import downloads, hub, site  # noqa: F401
from tests.surroundings import own_home  # noqa: F401
