"""The generation settings that belong to a classifier."""

from collections.abc import Mapping
from typing import Any

GENERATION_SETTINGS = {"temperature", "max_tokens", "top_p", "top_k", "seed", "stop", "reasoning_effort"}


def answer_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The generation settings that can change an answer, as a saved file holds them."""
    kept = {name: value for name, value in config.items() if name in GENERATION_SETTINGS and name != "max_tokens"}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in kept.items()}
