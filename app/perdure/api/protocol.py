"""Uvicorn's HTTP/1.1, with a limit on headers. Without one, a caller who has no key could fill the memory."""

from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from perdure.api.errors import failure
from perdure.api.limits import MAX_HEADER_BYTES


class BoundedHeaders(HttpToolsProtocol):
    _unfinished = 0
    """Bytes received since the parser last handed anything on."""

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > MAX_HEADER_BYTES and not self.transport.is_closing():
            message = f"A request's URL and headers may hold {MAX_HEADER_BYTES // 1024} KiB"
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "too_large", message)

    def on_headers_complete(self) -> None:
        self._unfinished = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unfinished = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        self._refuse(HTTPStatus.BAD_REQUEST, "invalid_http", "The request is not well-formed HTTP/1.1")

    def _refuse(self, status: HTTPStatus, code: str, message: str) -> None:
        response = failure(status, code, message, {"connection": "close"})
        head = [f"HTTP/1.1 {status.value} {status.phrase}".encode(), *map(b": ".join, response.raw_headers)]
        self.transport.write(b"\r\n".join([*head, b"", response.body]))
        self.transport.close()
