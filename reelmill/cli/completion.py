"""`reelmill completion`."""

from __future__ import annotations

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that gives a shell tab completion.

    \b
    reelmill completion bash >> ~/.bashrc
    reelmill completion zsh >> ~/.zshrc
    reelmill completion fish > ~/.config/fish/completions/reelmill.fish
    """
    completer = get_completion_class(shell)
    assert completer
    root = context.find_root().command
    click.echo(completer(root, {}, "reelmill", "_REELMILL_COMPLETE").source())
