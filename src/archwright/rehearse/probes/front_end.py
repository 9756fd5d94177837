"""Checks the arguments that only vLLM's HTTP server reads, with that server's own code."""

import copy
import inspect
import ssl
import sys
import tempfile
from typing import Any


def check_server_arguments(parsed: Any) -> None:
    """Raise what `vllm serve` would raise, before or after it has started the engine."""
    from vllm.entrypoints.cli import serve
    from vllm.model_executor import model_loader
    from vllm.reasoning import ReasoningParserManager

    own = copy.copy(parsed)
    with tempfile.TemporaryDirectory() as folder:
        # It loads the parsers' plugins and checks their names. Its socket must be no open port.
        own.uds = f"{folder}/server"
        wanted = inspect.signature(serve.setup_server).parameters
        options = {"reuse_port": False} if "reuse_port" in wanted else {}
        serve.setup_server(own, **options)[1].close()
    if parsed.reasoning_parser:
        ReasoningParserManager.get_reasoning_parser(parsed.reasoning_parser)
    if parsed.load_format.lower() not in model_loader._LOAD_FORMAT_TO_MODEL_LOADER:
        raise ValueError(f"there is no load format {parsed.load_format!r}")
    if parsed.ssl_certfile:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(parsed.ssl_certfile, parsed.ssl_keyfile, password="")
        except OSError as error:
            raise ValueError(f"--ssl-certfile and --ssl-keyfile do not load: {error}") from None
    if parsed.middleware:
        try:
            sys.modules[serve.run_server.__module__].build_app(own)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"--middleware does not load: {error}") from None
