"""The real registry behind TLS, with passwords or with a token service."""

import base64
import json
import subprocess
import time
import uuid
from contextlib import contextmanager
from urllib.parse import parse_qs

from tests.support.mock_registry import mock_registry
from tests.support.parts import need, running_registry

USER, PASSWORD, REFRESH_TOKEN = "alice", "open:sesame", "refresh-me"
_HTPASSWD = "alice:$2y$04$AaHhld7vLH4FA/aLgbo7fuF6c/bXI.MaZW7qIOi1ia5zGqqtalLEu\n"


def make_certificate(folder):
    """A self-signed certificate for 127.0.0.1, as `ca.crt` and `ca.key`."""
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=tests"]
    files = ["-keyout", folder / "ca.key", "-out", folder / "ca.crt"]
    command = [need("openssl"), *request, "-addext", "subjectAltName=IP:127.0.0.1", *files]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "ca.crt"


@contextmanager
def password_registry(folder, certificate):
    (folder / "htpasswd").write_text(_HTPASSWD)
    auth = f"auth: {{htpasswd: {{realm: tests, path: '{folder}/htpasswd'}}}}"
    with running_registry(folder, _tls(certificate), auth) as address:
        yield address


@contextmanager
def token_registry(folder, certificate):
    """Anyone may pull from `public/`; all else needs the user. Yields the address and the token service."""
    with mock_registry() as service:
        service.fault = lambda request: _grant(request, certificate)
        settings = f"realm: 'http://{service.address}/token', service: tests, issuer: tests"
        auth = f"auth: {{token: {{{settings}, rootcertbundle: '{certificate}'}}}}"
        with running_registry(folder, _tls(certificate), auth) as address:
            yield address, service


def _tls(certificate):
    return f"tls: {{certificate: '{certificate}', key: '{certificate.with_suffix('.key')}'}}"


def _grant(request, certificate):
    form, offered = parse_qs(request.body.decode()), request.headers.get("Authorization")
    known = offered == "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    known = known or form.get("refresh_token") == [REFRESH_TOKEN]
    if (offered or form) and not known:
        return 401, {}, b""
    access = []
    for scope in " ".join((form or request.query).get("scope", [])).split():
        kind, name, actions = scope.split(":")
        allowed = actions.split(",") if known else ["pull"] * name.startswith("public/")
        access.append({"type": kind, "name": name, "actions": allowed})
    return 200, {}, json.dumps({"access_token" if form else "token": _signed(access, certificate)}).encode()


def _signed(access, certificate):
    now = int(time.time())
    header = {"typ": "JWT", "alg": "RS256", "x5c": ["".join(certificate.read_text().splitlines()[1:-1])]}
    claims = {"iss": "tests", "aud": "tests", "sub": USER, "nbf": now - 60, "exp": now + 300, "jti": uuid.uuid4().hex}
    message = b".".join(_encoded(json.dumps(part).encode()) for part in (header, {**claims, "access": access}))
    sign = [need("openssl"), "dgst", "-sha256", "-sign", certificate.with_suffix(".key")]
    signature = subprocess.run(sign, input=message, capture_output=True, check=True).stdout
    return (message + b"." + _encoded(signature)).decode()


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")
