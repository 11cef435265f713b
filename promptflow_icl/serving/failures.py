"""What a client is told when its request fails, in the shape of OpenAI's errors."""

import logging
import re
import traceback
from dataclasses import dataclass

from starlette.responses import JSONResponse

from promptflow_icl.errors import (
    ContextOverflow,
    DataError,
    IndexUnusable,
    LMError,
    LMUnavailable,
    ParseError,
)

log = logging.getLogger("promptflow_icl.serving")

_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


@dataclass
class Failure(Exception):
    status: int
    code: str
    message: str

    def body(self) -> dict[str, dict[str, str | None]]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": self.message, "type": kind, "param": None, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, _HEADERS.get(self.status))


def cause_of(error: Exception) -> str:
    """A model's failure, for the owner's log."""
    # Even the path of a gateway's address can be a credential.
    said = re.sub(r"(https?://)(?:[^\s/]*@)?([^\s/?#]+)\S*", r"\1\2", str(error))
    if isinstance(error, LMUnavailable):
        return said
    # What follows the status is the model server's own reply, which may quote the question.
    status = re.match(r"https?://\S+ [^:]*", said)
    return f"{status[0] if status else type(error).__name__}. --traces DIR keeps the whole message."


def reported(error: Exception) -> Failure:
    """The failure for the client. The cause goes to the log, without the question."""
    if isinstance(error, Failure):
        return error
    said, addresses = re.subn(r"https?://\S+", "the server", str(error))
    if isinstance(error, ContextOverflow):
        return Failure(400, "context_length_exceeded", said)
    if isinstance(error, IndexUnusable):
        log.warning("A request failed: %s", error)
        return Failure(503, "index_unavailable", "The documents cannot be read. The log says why.")
    if isinstance(error, DataError):
        return Failure(400, "invalid_input", said)
    if isinstance(error, LMUnavailable) or (isinstance(error, LMError) and addresses):
        log.warning("A request failed: %s", cause_of(error))
        return Failure(503, "model_unavailable", "The model server is down or failing.")
    if isinstance(error, LMError | ParseError):
        log.warning("A request failed: %s", cause_of(error))
        return Failure(502, "model_failed", f"The model gave no usable answer: {said}")
    place = "".join(traceback.format_tb(error.__traceback__)[-3:])
    log.error("%s%s. Serve with --traces DIR to keep its message.", place, type(error).__name__)
    return Failure(500, "program_failed", "The program failed. The server's log says where.")
