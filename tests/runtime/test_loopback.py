import pytest

from fairq.runtime.proxies import is_loopback


@pytest.mark.parametrize("host", ["localhost", "::1", "127.0.0.1", "127.8.9.10", "127.1"])
def test_this_machine_is_loopback(host):
    assert is_loopback(host)


@pytest.mark.parametrize("host", ["127.example.org", "127.0.0.1.example.org", "10.0.0.1", None])
def test_another_is_not_though_its_name_begins_alike(host):
    assert not is_loopback(host)
