"""`imagekit build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from imagekit.cli.common import finish, images_argument, json_option, load, matrix_option

if TYPE_CHECKING:
    from imagekit.build.builder import Built


@click.command("build")
@images_argument
@click.option("--rebuild", is_flag=True, help="Make the foundation and the source-built wheels again.")
@click.option("--no-check", is_flag=True, help="Leave the checks inside the image to `validate`.")
@matrix_option
@json_option
def command(images: tuple[str, ...], rebuild: bool, no_check: bool, matrix_path: Path, as_json: bool) -> None:
    """Build each image from its lock, store it as a candidate and check it.

    What the store already holds is not made again.
    """
    from imagekit.workflows.build import build_images

    matrix = load(matrix_path)
    results = build_images(matrix, matrix.select_images(images), rebuild=rebuild, check=not no_check)
    described = {name: _describe(built) for name, built in results.items()}
    finish(as_json, {"images": described}, "\n".join(_text(name, image) for name, image in described.items()))


def _describe(built: "Built") -> dict[str, Any]:
    candidate = built.candidate
    return {
        "ref": candidate.ref,
        "digest": candidate.digest,
        "cached": built.cached,
        "checked": built.checked,
        "layers": len(candidate.image.layers),
        "bytes": sum(layer.size for layer in candidate.image.layers),
        "new_layers": len(built.made),
        "new_bytes": sum(layer.descriptor.size for layer in built.made),
        **candidate.facts,
    }


def _text(name: str, image: dict[str, Any]) -> str:
    from imagekit.report.text import count, size

    work = "up to date" if image["cached"] else f"{image['new_layers']} new, {size(image['new_bytes'])}"
    checks = "checks passed" if image["checked"] else "not checked"
    lines = [
        f"{name}: {image['ref']}",
        f"  {count(image['layers'], 'layer')}, {size(image['bytes'])} ({work}); {checks}",
    ]
    if image["cuda"]:
        driver = f", driver {image['min_driver']} or newer" if image["min_driver"] else ""
        lines.append(f"  CUDA {image['cuda']}{driver}; GPUs: {' '.join(image['gpu_archs']) or 'not stated'}")
    return "\n".join(lines)
