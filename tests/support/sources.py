"""Source packages that build offline."""

# A backend that asks for a tool only when it runs, and packs the folder's modules.
BACKEND = """
import glob, tomllib, zipfile
def get_requires_for_build_wheel(config_settings=None):
    return ["tool"]
def build_wheel(folder, config_settings=None, metadata_directory=None):
    import tool
    name = tomllib.load(open("pyproject.toml", "rb"))["project"]["name"]
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        files = {path: open(path).read() for path in glob.glob("*.py")}
        files[f"{name}-1.0.dist-info/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n"
        files[f"{name}-1.0.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
        files[f"{name}-1.0.dist-info/RECORD"] = ""
        for path, text in files.items():
            wheel.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-1.0-py3-none-any.whl"
"""


def write_package(project, folder, name, code=""):
    project.wheel("packer", files={"packer.py": BACKEND}), project.wheel("tool")
    system = '[build-system]\nrequires = ["packer"]\nbuild-backend = "packer"\n'
    project.write(f"{folder}/pyproject.toml", f'{system}[project]\nname = "{name}"\nversion = "1.0"\n')
    project.write(f"{folder}/{name}.py", code)
