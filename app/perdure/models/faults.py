"""What a failed call means: try again, send less, or give up."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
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
    r"|context (size|length|window) (has been|is|was) exceeded|context window exceeds|context the overflows",
    re.IGNORECASE,
)
# Not the bare word "quota": Google and Alibaba use it for limits by the minute.
_NO_CREDIT = re.compile(
    r"insufficient_quota|exceeded_current_quota|insufficient[ _](balance|credits?|funds)|credit balance is too low"
    r"|billing_(hard_limit_reached|not_active)|余额不足|欠费",
    re.IGNORECASE,
)
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=[?&])(?:api[-_]?)?(?:key|token)=[^&\s'\"]+", re.IGNORECASE)
_WRAPPING = re.compile(r"^(?:litellm\.\w+: |\w+Error: |\w+Exception(?: \w+)? ?[-:] ?|Error code: \d+ - )+")
_TRANSPORT = {
    "ConnectionError",
    "TimeoutError",
    "TransportError",  # httpx
    "ClientError",  # aiohttp
    "APITimeoutError",
    "JSONDecodeError",  # half a body, or a gateway's page
}
_NO_CONNECTION = {"ConnectError", "ConnectTimeout", "ClientConnectorError", "ConnectionRefusedError", "gaierror"}
_OUR_SIDE = {"ImportError", "UnsupportedParamsError", "UnsupportedProtocol", "InvalidURL", "UnicodeEncodeError"}


class WrongEndpoint(ModelError):
    """Nothing answers at this URL, or it doesn't know the key or the model. Another URL might."""


def classify(error: BaseException, model: str, secrets: Iterable[str | None] = ()) -> ModelError:
    chain = list(_chain(error))
    kinds = {kind.__name__ for link in chain for kind in type(link).__mro__}
    # litellm invents a 500 for whatever it doesn't know, and changes some statuses. The first cause has the real one.
    status = next((code for link in reversed(chain) if (code := _status(link))), None)
    said = " ".join(f"{str(link)[:4000]} {str(getattr(link, 'body', ''))[:4000]}" for link in chain)
    detail = redact(_WRAPPING.sub("", str(error).partition("\nTraceback")[0]), secrets)[:_MAX_DETAIL].strip()
    detail = printable(" ".join(detail.split())) or type(error).__name__

    if kinds & _OUR_SIDE:
        return ModelError(f"model {model} can't be called: {detail}")
    if kinds & _NO_CONNECTION:
        return WrongEndpoint(f"model {model} can't be reached: {redact(str(chain[-1]), secrets)}", retryable=True)
    if kinds & _TRANSPORT and status in (None, 408, 500) and "HTTPStatusError" not in kinds:
        return ModelError(f"model {model} gave no whole reply: {detail}", retryable=True)
    message = f"model {model} failed{f' with HTTP {status}' if status else ''}: {detail}"
    if status not in (401, 403, 429) and (
        status == 413 or "ContextWindowExceededError" in kinds or _TOO_LONG.search(said)
    ):
        return ModelError(message, too_long=True)
    if status in (401, 403, 404):
        return WrongEndpoint(message)
    if status and (status in (408, 409, 425, 429) or status >= 500) and not _NO_CREDIT.search(said):
        return ModelError(message, retryable=True, retry_after=_retry_after(chain))
    return ModelError(message)


def redact(text: str, secrets: Iterable[str | None]) -> str:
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
    return status if isinstance(status, int) and 300 <= status < 600 else None


def _retry_after(chain: list[BaseException]) -> float | None:
    for link in reversed(chain):
        response = getattr(link, "response", None)
        for headers in (getattr(response, "headers", None), getattr(link, "headers", None)):
            if isinstance(headers, Mapping) and (wait := _wait({k.lower(): v for k, v in headers.items()})) is not None:
                return min(max(wait, 0), _MAX_RETRY_AFTER)
    return None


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
