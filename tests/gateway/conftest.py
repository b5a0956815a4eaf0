import pytest


@pytest.fixture(params=["chat", "completions", "responses"])
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "stream"])
def stream(request):
    return request.param
