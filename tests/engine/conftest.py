"""The targets that the engine's tests run on."""

import pytest


@pytest.fixture(params=["numpy"])
def target(request):
    return request.param
