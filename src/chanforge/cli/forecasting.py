"""`chanforge task prediction` and `chanforge task beam-prediction`."""

import typer

from chanforge.cli.task_runs import task_command
from chanforge.tasks.prediction_settings import BeamPredictionSettings, ChannelPredictionSettings

app = typer.Typer()

app.command("prediction")(
    task_command(
        "prediction",
        ChannelPredictionSettings,
        "Predict a moving user's channel from noisy snapshots, and report its SGCS and NMSE.",
    )
)
app.command("beam-prediction")(
    task_command(
        "beam-prediction",
        BeamPredictionSettings,
        "Learn the best beam of set A, now or --ahead, from the powers of set B.",
    )
)
