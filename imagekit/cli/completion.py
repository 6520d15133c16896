"""`imagekit completion`."""

import os
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from imagekit.errors import BadInput

SHELLS = ("bash", "zsh", "fish")


@click.command("completion")
@click.argument("shell", type=click.Choice(SHELLS), required=False)
@click.pass_context
def command(context: click.Context, shell: str | None) -> None:
    """Print the script that completes commands, options, images and cells. Default: for $SHELL.

    \b
    bash  eval "$(imagekit completion bash)"    in ~/.bashrc
    zsh   eval "$(imagekit completion zsh)"     in ~/.zshrc, after compinit
    fish  imagekit completion fish | source     in ~/.config/fish/config.fish
    """
    completer = get_completion_class(shell or Path(os.environ.get("SHELL", "")).name)
    if completer is None:
        raise BadInput("$SHELL names no shell that can be completed.", f"Name one: {', '.join(SHELLS)}.")
    click.echo(completer(context.find_root().command, {}, "imagekit", "_IMAGEKIT_COMPLETE").source())
