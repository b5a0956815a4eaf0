import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_dir():
    """Recorded traffic and labelled answers that the project may not ship."""
    folder = os.environ.get("QUALM_REFERENCE_DIR")
    if not folder:
        pytest.skip("QUALM_REFERENCE_DIR is not set")
    return Path(folder)
