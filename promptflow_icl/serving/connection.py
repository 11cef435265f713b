"""A connection that is closed if its request never arrives. uvicorn would wait for ever."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from promptflow_icl.serving import guard

_BUSY = object()


class Connection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(_BUSY)

    def _watch(self, before: object) -> None:
        """Idle at two looks in a row, with no request between them, it is closed."""
        now = _BUSY if self.cycle and not self.cycle.response_complete else self.cycle
        if now is before and now is not _BUSY:
            self.transport.close()
        elif not self.transport.is_closing():
            self.loop.call_later(guard.UPLOAD_SECONDS, self._watch, now)
