"""The host's proxy, CA bundle and hub settings, as a container needs them."""

import os
from pathlib import Path

from imagekit.engine.container import Mount

CA_BUNDLE = "/run/imagekit/ca-bundle.crt"
_UPPER_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
PROXIES = (*_UPPER_PROXIES, *(name.lower() for name in _UPPER_PROXIES))
_CA_SETTINGS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
_HUB_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_HUB_SETTINGS = ("HF_ENDPOINT", "TRANSFORMERS_OFFLINE", "HF_DATASETS_OFFLINE", "DO_NOT_TRACK")
# One is a path of the host's, and the other fails unless the image holds a certain package.
_HOST_ONLY = ("HF_HUB_CACHE", "HF_HUB_ENABLE_HF_TRANSFER")


def network_settings() -> tuple[dict[str, str], dict[str, str], list[Mount]]:
    """Plain variables, secret variables (a proxy's address may hold a password), and mounts."""
    env = {name: value for name, value in os.environ.items() if _is_hub_setting(name)}
    secret_env = {name: os.environ[name] for name in (*PROXIES, *_HUB_TOKENS) if os.environ.get(name)}
    bundle = ca_bundle()
    if bundle is None:
        return env, secret_env, []
    return env | dict.fromkeys(_CA_SETTINGS, CA_BUNDLE), secret_env, [Mount(bundle, CA_BUNDLE)]


def ca_bundle() -> Path | None:
    """The file of trusted authorities that the host's variables name, if they do."""
    named = (os.environ.get(name, "") for name in _CA_SETTINGS)
    return next((Path(path).resolve() for path in named if os.path.isfile(path)), None)


def _is_hub_setting(name: str) -> bool:
    return name in _HUB_SETTINGS or (name.startswith("HF_HUB_") and name not in _HOST_ONLY)
