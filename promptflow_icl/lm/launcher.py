"""Starts `vllm serve` on loopback, and stops it again."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import httpx

from promptflow_icl.errors import DefinitionError, LMError, LMUnavailable, missing_extra
from promptflow_icl.lm.address import split_model
from promptflow_icl.lm.providers import ServedModel
from promptflow_icl.lm.server import ServerLM
from promptflow_icl.lm.vllm_parsers import parser_flags
from promptflow_icl.progress import progress
from promptflow_icl.types import Reply, Request

# Long enough to download a large model.
_START_SECONDS = 3600
_TAIL_LINES = 30


class LaunchedLM(ServerLM):
    """A client that owns its server, for `vllm:MODEL[#NAME] [flags]`."""

    _may_restart = False

    def __init__(
        self,
        spec: str,
        flags: str | Sequence[str] = (),
        model: str | None = None,
        api_key: str | None = None,
        **options: Any,
    ) -> None:
        arguments = self._arguments = [*_words(spec.partition(":")[2]), *_words(flags)]
        _check(arguments)
        arguments[0], model = split_model(arguments[0], model)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        key = api_key or os.environ.get("ICL_API_KEY") or os.environ.get("VLLM_API_KEY")
        super().__init__(f"http://127.0.0.1:{port}", model, key, **options)
        self.url = ""  # The port changes with every start.

        command = [_find_vllm(), "serve", *arguments, *parser_flags(arguments)]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        environment = {**os.environ, "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
        if key:  # Any user of the machine can read a command line.
            environment["VLLM_API_KEY"] = key.strip()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed with the server)
        keeper = [sys.executable, "-I", str(Path(__file__).with_name("keeper.py"))]
        self._process = subprocess.Popen(
            [*keeper, str(os.getpid()), *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        self._stop = weakref.finalize(self, _stop, os.getpid(), self._process, self._log)
        try:
            self._await_health()
        except BaseException:
            self._stop()
            raise

    def close(self) -> None:
        super().close()
        self._stop()

    def _weights(self, model: ServedModel) -> str:
        # Flags such as --quantization change the replies too.
        return shlex.join([model.weights, *self._arguments])

    async def _generate(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        try:
            return await super()._generate(request, on_text)
        except LMError:
            if self._process.poll() is None or self._log.closed:
                raise
            raise LMUnavailable(f"vLLM has stopped. {self._tail()}") from None

    def _await_health(self) -> None:
        give_up = time.monotonic() + _START_SECONDS
        with (
            progress(f"Starting vLLM with {self._arguments[0]}", None),
            httpx.Client(trust_env=False, timeout=2) as client,
        ):
            while self._process.poll() is None and time.monotonic() < give_up:
                with contextlib.suppress(httpx.HTTPError):
                    if client.get(f"{self._endpoint.url}/health").is_success:
                        return
                time.sleep(0.2)
        problem = f"took over {_START_SECONDS} s" if self._process.poll() is None else "stopped"
        raise LMUnavailable(f"vLLM {problem} while starting. {self._tail()}")

    def _tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2**16))
        lines = self._endpoint.address.redact(
            self._log.read().decode(errors="replace")
        ).splitlines()
        # vLLM logs the cause in its engine process, and then a long traceback that lacks it.
        causes = [line for line in lines[:-_TAIL_LINES] if re.search(r"\wError: ", line)]
        return "\n".join(["The end of its log:", *causes[-3:], *lines[-_TAIL_LINES:]])


def _words(flags: str | Sequence[str]) -> list[str]:
    try:
        return shlex.split(flags) if isinstance(flags, str) else list(flags)
    except ValueError as error:
        raise DefinitionError(f"The flags for vLLM cannot be read: {error}.") from None


def _check(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        raise DefinitionError("Name the model first: vllm:MODEL [flags].")
    flags = {argument.partition("=")[0].replace("_", "-") for argument in arguments}
    if "--api-key" in flags:
        raise DefinitionError("Give the key in api_key= or ICL_API_KEY, not as a flag.")
    if taken := flags & {"--host", "--port", "--uds"}:
        raise DefinitionError(
            f"vllm:MODEL listens on a free loopback port, so it takes no {min(taken)}. "
            "To choose the address, run `vllm serve` yourself and connect to its URL."
        )


def _find_vllm() -> str:
    # The environment that this Python belongs to may not be activated.
    found = shutil.which("vllm") or shutil.which("vllm", path=Path(sys.executable).parent)
    if found is None:
        raise missing_extra("vllm:MODEL", "vllm", "the vllm command")
    return found


def _stop(owner: int, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    if os.getpid() != owner:  # A forked child leaves the server to its parent.
        return
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(timeout=10)
    log.close()
