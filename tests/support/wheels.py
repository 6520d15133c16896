"""Small wheels made to order."""

import base64
import csv
import ensurepip
import hashlib
import io
import zipfile
from pathlib import Path

PIP_WHEEL = next((Path(ensurepip.__file__).parent / "_bundled").glob("pip-*.whl"), None) or next(
    Path("/usr/share/python-wheels").glob("pip-*.whl")
)


def make_wheel(
    folder,
    name,
    version="1.0",
    files=None,
    requires=(),
    *,
    scripts=None,
    tag="py3-none-any",
    executable=(),
    stored=(),
    zip64=False,
    metadata="",
):
    """Write a wheel and return its path. Without `files` it holds a module that knows its version."""
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    if files is None:
        files = {f"{name.replace('-', '_').lower()}/__init__.py": f"__version__ = {version!r}\n"}
    files = dict(files)
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}{metadata}"
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if scripts:
        lines = "".join(f"{script} = {target}\n" for script, target in scripts.items())
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{lines}"
    files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}

    record = io.StringIO()
    for path, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        csv.writer(record).writerow([path, f"sha256={digest}", len(data)])
    files[f"{info}/RECORD"] = f"{record.getvalue()}{info}/RECORD,,\r\n".encode()

    wheel = Path(folder) / f"{stem}-{tag}.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, data in files.items():
            member = zipfile.ZipInfo(path, (2020, 1, 1, 0, 0, 0))
            member.external_attr = (0o100755 if path in executable else 0o100644) << 16
            member.compress_type = zipfile.ZIP_STORED if path in stored else zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=zip64) as stream:
                stream.write(data)
    return wheel
