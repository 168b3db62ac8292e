"""Tokenization of prompts, with the padding that SigLIP was trained with."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers


def tokenize_texts(path: Path, texts: Iterable[str], token_count: int) -> list[list[int]]:
    """Return exactly `token_count` ids per text, using the tokenizer.json at `path`."""
    library: Any = tokenizers  # two APIs: 1.0 is the latest, and transformers requires 0.23
    tokenizer = library.Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):
        tokenizer.padding, tokenizer.truncation = None, library.Truncation(token_count)
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_padding()
        tokenizer.enable_truncation(token_count)
    # SigLIP 1 pads with its end token. SigLIP 2, whose end token is "<eos>", pads with id 0.
    is_siglip_2 = tokenizer.token_to_id("<eos>") is not None
    pad_id = 0 if is_siglip_2 else tokenizer.token_to_id("</s>") or 0
    token_ids = (list(tokenizer.encode(text).ids) for text in texts)
    return [ids + [pad_id] * (token_count - len(ids)) for ids in token_ids]
