"""What a failed call means: try again, send less, or give up."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz

from perdure.models.base import ModelError
from perdure.text import printable

_MAX_DETAIL = 600
_MAX_RETRY_AFTER = 86400.0

_TOO_LONG = re.compile(
    r"context[ _](length|window)[ _]exceeded|exceed_context_size|maximum context length"
    r"|exceed(s|ed)?\b[^.]{0,40}\b(context (length|size|window|limit)|model token limit|max(imum)? model len)"
    r"|(longer|larger|greater) than the [^.]{0,30}(context (length|size|window)|model length|max_model_len)"
    r"|(prompt|input|conversation) (is )?too long|input token count[^.]{0,40}exceeds|range of input length"
    r"|reduce the length of the (messages|prompt|input)|maximum prompt length|prompt exceeds max length"
    r"|context (size|length|window) (has been|is|was) exceeded|context window exceeds|context the overflows"
    r"|maximum context limit|input tokens exceed the configured limit|`inputs` tokens \+ `max_new_tokens` must be"
    r"|exceeds the maximum number of tokens allowed|current length is \d+ while limit is|maximum input length is",
    re.IGNORECASE,
)
# Not the bare word "quota": Google and Alibaba use it for limits by the minute.
_NO_CREDIT = re.compile(
    r"insufficient_quota|exceeded_current_quota|insufficient[ _](balance|credits?|funds)|credit balance is too low"
    r"|billing_(hard_limit_reached|not_active)|余额不足|欠费",
    re.IGNORECASE,
)
# One request that is larger than a minute's allowance comes as a 429, but no wait lets it through.
_OVER_THE_RATE = re.compile(r"request too large for", re.IGNORECASE)
_NO_CREDENTIALS = re.compile(
    r"missing [\w ]{0,30}(api[ _]key|credentials)|api[ _]key[\w ]{0,30} (is required|must be set|is not set)"
    r"|unable to locate credentials",
    re.IGNORECASE,
)
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=[?&])(?:api[-_]?)?(?:key|token)=[^&\s'\"]+", re.IGNORECASE)
_WRAPPING = re.compile(r"^(?:litellm\.\w+: |\w+ ?Error: |\w+Exception(?: \w+)? ?[-:] ?|Error code: \d+ - )+")
_TRANSPORT = {
    "ConnectionError",
    "TimeoutError",
    "TransportError",  # httpx
    "ClientError",  # aiohttp
    "APITimeoutError",
    "JSONDecodeError",  # half a body, or a gateway's page
}
_NO_CONNECTION = {"ConnectError", "ConnectTimeout", "ClientConnectorError", "ConnectionRefusedError", "gaierror"}
_OUR_SIDE = {
    "ImportError",
    "UnsupportedParamsError",
    "UnsupportedProtocol",
    "InvalidURL",
    "UnicodeEncodeError",
    "DefaultCredentialsError",
}


class WrongEndpoint(ModelError):
    """Nothing answers at this URL, or it doesn't know the key or the model. Another URL might."""


class BadRequest(ModelError):
    """The provider refuses something in the request."""


class HTTPStatusError(Exception):
    """A provider answered a direct call with an error status. `classify` knows it by the name that httpx uses."""

    def __init__(self, status_code: int, headers: Mapping[str, str], body: str) -> None:
        try:
            said = _message_in(json.loads(body)) or body
        except (ValueError, RecursionError):
            said = body
        super().__init__(said)
        self.status_code, self.headers, self.body = status_code, headers, body


class APIError(Exception):
    """A provider put an error in a reply whose status was 200. `classify` knows it by the name that OpenAI uses."""

    def __init__(self, error: object) -> None:
        super().__init__(_message_in(error) or str(error))
        self.body, self.code = error, error.get("code") if isinstance(error, dict) else None


def _message_in(error: object) -> str | None:
    match error:
        case {"error": {"message": str(said)}} | {"error": str(said)} | {"message": str(said)}:
            return said
    return None


def classify(error: BaseException, model: str, secrets: Sequence[str | None] = ()) -> ModelError:
    """litellm invents a 500 for whatever it doesn't know and changes some statuses, so this looks at the causes."""
    chain = list(_chain(error))
    kinds = {kind.__name__ for link in chain for kind in type(link).__mro__}
    said = " ".join(f"{str(link)[:4000]} {str(getattr(link, 'body', ''))[:4000]}" for link in chain)
    answered = next((_status(link) for link in chain if _is_http_error(link)), None)
    status = answered or next((code for link in reversed(chain) if (code := _status(link))), None)

    def told(what: str, cause: BaseException = error) -> str:
        text = re.split(r"\nTraceback|\s+Original exception:", _WRAPPING.sub("", str(cause)))[0]
        text = printable(" ".join(redact(text, secrets)[:_MAX_DETAIL].split()))
        return f"model {model} {what}: {text or type(chain[-1]).__name__}"

    if not answered:
        if kinds & _NO_CONNECTION:
            return WrongEndpoint(told("can't be reached", chain[-1]), retryable=True)
        if kinds & _OUR_SIDE or _NO_CREDENTIALS.search(said):
            return ModelError(told("can't be called"))
        if kinds & _TRANSPORT:
            return ModelError(told("gave no whole reply"), retryable=True)
    message = told(f"failed with HTTP {answered}" if answered else "failed")
    if status in (401, 403):
        return WrongEndpoint(message)
    if _NO_CREDIT.search(said) and "#token-limit" not in said:  # Alibaba has OpenAI's code for a limit by the minute
        return ModelError(message)
    if _OVER_THE_RATE.search(said) or status == 413:
        return ModelError(message, too_long=True)
    if status != 429 and ("ContextWindowExceededError" in kinds or _TOO_LONG.search(said)):
        return ModelError(message, too_long=True)
    if status == 404:
        return WrongEndpoint(message)
    # An APIError with no status came inside a stream, after a 200.
    if (status in (408, 409, 425, 429) or status >= 500) if status else "APIError" in kinds:
        return ModelError(message, retryable=True, retry_after=_retry_after(chain, said))
    return (BadRequest if status in (400, 422) else ModelError)(message)


def _is_http_error(error: BaseException) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return "HTTPStatusError" in kinds or (
        "APIStatusError" in kinds and not type(error).__module__.startswith("litellm")
    )


def redact(text: str, secrets: Sequence[str | None]) -> str:
    for secret in secrets:
        # Placeholders such as "x" are no secret, and replacing them would garble the message.
        if secret and len(secret) > 3:
            text = text.replace(secret, "***")
    return _URL_SECRETS.sub("", text)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _status(error: BaseException) -> int | None:
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    status = status or getattr(error, "code", None)  # in a stream, and in Google's errors
    status = int(status) if isinstance(status, str) and re.fullmatch("[0-9]{3}", status) else status
    return status if isinstance(status, int) and 300 <= status < 600 else None


def _retry_after(chain: list[BaseException], said: str) -> float | None:
    for link in reversed(chain):
        response = getattr(link, "response", None)
        for headers in (getattr(response, "headers", None), getattr(link, "headers", None)):
            if isinstance(headers, Mapping) and (wait := _wait({k.lower(): v for k, v in headers.items()})) is not None:
                return min(max(wait, 0), _MAX_RETRY_AFTER)
    in_body = re.search(r"""retryDelay\W+(\d{1,4}(?:\.\d+)?)s""", said)  # Google sends no header
    return float(in_body[1]) if in_body else None


def _wait(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            if math.isfinite(wait := float(headers.get(name, ""))):
                return wait / per_second
        except ValueError:
            continue
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return mktime_tz(date) - time.time() if date else None
    except (ValueError, OverflowError):
        return None
