"""Imports Paddle inference models, in the legacy protobuf format and as PIR JSON."""

from cinn_dialects.frontend.paddle.importer import load_paddle

__all__ = ["load_paddle"]
