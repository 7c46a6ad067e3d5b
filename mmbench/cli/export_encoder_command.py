from pathlib import Path
from typing import Any

import click

from mmbench import registry
from mmbench.cli.running import CHECKPOINT_HELP
from mmbench.cli.shared import db_option, settings_option
from mmbench.console import note
from mmbench.errors import UsageError


@click.command("export-encoder")
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--checkpoint", required=True, metavar="FROM", help=CHECKPOINT_HELP)
@click.option("--method", help="Which of the checkpoint's methods, if it has several.")
@click.option("--seed", type=int, help="Default: the lowest.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["transformers", "torch"]),
    default="transformers",
    show_default=True,
    help="A CLIP or SigLIP folder, or a torch.export program with all branches.",
)
@click.option("--branch", help="The branch that a transformers model holds. Default: the first.")
@click.option("--backbone", metavar="ID", help="The model that it was trained on, if that is a folder.")
@settings_option
@db_option
def command(
    folder: Path,
    checkpoint: str,
    method: str | None,
    seed: int | None,
    form: Any,
    branch: str | None,
    backbone: str | None,
    settings: dict[str, str],
    db: str | None,
) -> None:
    """Write a trained picture encoder to a new FOLDER, for captioning or LLaVA-style evaluation elsewhere."""
    from mmbench.engine.checkpoints import Wanted, find_trained
    from mmbench.engine.choices import check_settings
    from mmbench.engine.request import by_scope
    from mmbench.storage.locations import database_path

    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty. Name a new folder.")
    scopes, seeds = by_scope(settings), None if seed is None else [seed]
    methods = [method] if method else []
    wanted = Wanted(
        [checkpoint], database_path(db), methods, False, scopes["method"], seeds, backbone, scopes["backbone"]
    )
    (trained,), model, _ = find_trained(wanted, registry.installed())
    check_settings([trained.choice], scopes["method"])
    from mmbench.tasks.retrieval.export import export_encoder

    export_encoder(trained, model, folder.absolute(), form, branch)
    note(f"Wrote {trained.choice.name}, seed {trained.origin.seed}, to {folder}.")
