import pytest

from tests.synthetic import write_dataset


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("training"))
