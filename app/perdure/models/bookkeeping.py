"""Spares litellm its own accounts of a call. They take nearly half of its CPU, and only its callbacks read them."""

import uuid
from datetime import datetime

from perdure.models import host
from perdure.text import Json

_READERS = ("callbacks", "success_callback", "_async_success_callback", "max_budget", "cache")


def without_accounts(arguments: Json) -> Json:
    """The arguments of `acompletion`, with a log, made as litellm's proxy makes one, that neither prices the call nor
    reports its success. They stay as they are if the program has asked litellm for either.
    """
    litellm = host.library()
    if host.has_any(_READERS) or arguments.keys() & _READERS:
        return arguments
    began, call_id = datetime.now(), str(uuid.uuid4())  # litellm's times are naive
    log, prepared = litellm.utils.function_setup(
        "acompletion", litellm.utils.Rules(), began, litellm_call_id=call_id, **arguments
    )
    log.response_cost_calculator = lambda *_, **__: None
    log.model_call_details |= {"has_logged_async_success": True, "has_logged_sync_success": True}
    return {**prepared, "litellm_logging_obj": log}
