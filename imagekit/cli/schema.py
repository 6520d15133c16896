"""`imagekit schema`."""

import click

from imagekit.cli.common import finish, json_option


@click.command("schema")
@json_option
def command(as_json: bool) -> None:
    """Print the matrix's JSON Schema, with which an editor completes and checks the file.

    \b
    Save it:                 imagekit schema > matrix.schema.json
    Begin matrix.yaml with:  # yaml-language-server: $schema=matrix.schema.json
    """
    from imagekit.workflows.schema import matrix_schema

    finish(True, matrix_schema(), "")
