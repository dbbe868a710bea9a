"""`chanforge task`: train what channels are generated for, and score it on real ones."""

import typer

from chanforge.cli import forecasting
from chanforge.cli.task_runs import task_command
from chanforge.tasks.settings import AlignmentSettings, CompressionSettings

app = typer.Typer(no_args_is_help=True, help="Train for a task, and score it on real channels.")

app.command("compression")(
    task_command(
        "compression",
        CompressionSettings,
        "Train CRNet to compress whole channels, and report its NMSE and SGCS.",
    )
)
app.command("alignment")(
    task_command(
        "alignment",
        AlignmentSettings,
        "Train the grid-free beam alignment engine, and report its SNR beside four references.",
    )
)
app.add_typer(forecasting.app)
