"""Loading a transformers model from a folder: quietly, whole, and with an error that names the folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from mmbench.backbones.activation import quicken_activations
from mmbench.errors import UsageError, some_of
from mmbench.garbage import without_collecting


def whole_model(model_class: Any, folder: Path, dtype: torch.dtype, **arguments: Any) -> Any:
    # Left to itself, transformers may fetch kernels from the hub: code that no revision covers and no offline node has.
    arguments |= {"use_kernels": False, "output_loading_info": True}
    model, report = model_class.from_pretrained(folder, dtype=dtype, **arguments)
    if report["missing_keys"]:
        raise ValueError(f"these weights are absent and would be random: {some_of(sorted(report['missing_keys']), 3)}")
    quicken_activations(model)
    return model


def load_tokenizer(folder: Path) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, transformers builds a tokeniser that maps every word to one token.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise ValueError("its tokeniser files are absent")
    return tokenizer


@contextmanager
def quietly() -> Iterator[None]:
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    try:
        with without_collecting(), quietly():  # transformers imports a model's code on first use
            yield
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, ImportError, SafetensorError) as error:
        raise UsageError(
            f"Cannot load the model in {folder}: {str(error).strip()[:300]}\n"
            "The folder needs what `save_pretrained` writes for both the model and its processor."
        ) from error
