import pytest


@pytest.fixture(autouse=True)
def _no_other_daemon(tmp_path, monkeypatch):
    """If Podman fails, imagekit turns to Docker, which must not be the machine's own."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker-config"))
