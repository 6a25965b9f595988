"""An agent's guards, as declared. Each entry of `guards` has one key: the kind of guard."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from perdure.spec.base import Names, Section, any_case, listed
from perdure.spec.problems import suggestion

Hook = Literal["call", "output", "answer"]
PiiKind = Literal["email", "iban", "card", "ssn", "phone"]

_Action = Annotated[Literal["deny", "ask"], BeforeValidator(any_case)]
_Kinds = Annotated[
    tuple[Annotated[PiiKind, BeforeValidator(any_case)], ...], BeforeValidator(listed), Field(min_length=1)
]


class GuardOptions(Section):
    tools: Names = ()
    """The tools whose calls and output it looks at; by default all."""
    inherited: bool = True
    """Whether it holds for sub-agents too."""


class AllowTools(GuardOptions):
    allow: Names
    action: _Action = "deny"


class PiiInUrls(GuardOptions):
    kinds: _Kinds = get_args(PiiKind)
    action: _Action = "deny"


class TrustedRecipients(GuardOptions):
    allow: Names
    """Exact recipients, `@example.com` for a domain, or `@*.example.com` for those under it."""
    fields: Names = ()
    """More arguments that name a recipient."""
    action: _Action = "deny"


class FlagInjection(GuardOptions):
    action: Annotated[Literal["flag", "deny"], BeforeValidator(any_case)] = "flag"


class WrapUntrusted(GuardOptions):
    pass


class RedactPii(GuardOptions):
    kinds: _Kinds = get_args(PiiKind)
    hooks: Annotated[tuple[Literal["output", "answer"], ...], BeforeValidator(listed), Field(min_length=1)] = (
        "answer",
    )


class Judge(GuardOptions):
    rule: str = Field(min_length=1)
    model: str | None = None
    hooks: Annotated[tuple[Hook, ...], BeforeValidator(listed), Field(min_length=1)] = ("answer",)
    action: _Action = "deny"
    """For a call. Output and answers are withheld."""


class Callback(GuardOptions):
    use: str = Field(min_length=1)
    """`file:name` in a plugin file, or the name given to an object in code."""


def _short_for(key: str) -> Callable[[object], object]:
    return lambda value: {key: value} if isinstance(value, str | list | tuple | set) else value


class GuardSpec(Section):
    allow_tools: Annotated[AllowTools | None, BeforeValidator(_short_for("allow"))] = None
    pii_in_urls: PiiInUrls | None = None
    trusted_recipients: Annotated[TrustedRecipients | None, BeforeValidator(_short_for("allow"))] = None
    flag_injection: FlagInjection | None = None
    wrap_untrusted: WrapUntrusted | None = None
    redact_pii: RedactPii | None = None
    judge: Annotated[Judge | None, BeforeValidator(_short_for("rule"))] = None
    callback: Annotated[Callback | None, BeforeValidator(_short_for("use"))] = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in type(self).model_fields) != 1:
            raise ValueError("should name one guard; start each with a dash of its own")
        return self

    @cached_property
    def kind(self) -> str:
        return next(kind for kind in type(self).model_fields if getattr(self, kind) is not None)

    @property
    def options(self) -> GuardOptions:
        options: GuardOptions = getattr(self, self.kind)
        return options


def _entry(value: Any) -> Any:
    if isinstance(value, str):
        if ":" in value:
            return {"callback": value.strip()}
        if (kind := any_case(value)) not in GuardSpec.model_fields:
            hint = suggestion(value, GuardSpec.model_fields) or f"; there are {', '.join(GuardSpec.model_fields)}"
            raise ValueError(f"unknown guard {value[:100]!r}{hint}")
        return {kind: {}}
    if isinstance(value, Mapping):  # a guard with nothing after its colon is still wanted
        return {kind: {} if options is None else options for kind, options in value.items()}
    return value


def _entries(value: Any) -> Any:
    return [{kind: options} for kind, options in value.items()] if isinstance(value, Mapping) else listed(value)


GuardSpecs = Annotated[tuple[Annotated[GuardSpec, BeforeValidator(_entry)], ...], BeforeValidator(_entries)]
