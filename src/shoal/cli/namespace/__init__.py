"""shoal namespace"""

import typer

from shoal.cli.namespace import cleanup, move, undo

app = typer.Typer(help="Move a namespace to another control plane behind the gateway.", no_args_is_help=True)
app.command()(move.move)
app.command()(undo.undo)
app.command()(cleanup.cleanup)
