"""Settings from the environment."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from perdure.errors import ConfigError
from perdure.spec.base import Duration
from perdure.spec.identity import JwtProviders, OperatorKey, Origins

_PREFIX = "PERDURE_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    database_url: str = Field(default="sqlite:///.perdure/perdure.db", repr=False)
    pool_size: int = Field(default=10, ge=2)
    lease_seconds: Duration = 10
    drain_seconds: Duration = 25
    poll_seconds: Duration = 0.5
    incompatible_seconds: Duration = 300
    synchronous_failover: bool = False
    """The operator's word that a failover only ever promotes a synchronous standby."""
    resend_seconds: Annotated[Duration | Literal[0], BeforeValidator(lambda value: 0 if value == "0" else value)] = 600
    """For this long after commits were lost, a run with an idempotency key may be one that was lost with them."""
    public_url: str | None = None
    """Where people reach the API, for links in messages."""
    webhook_networks: str = ""
    """Private networks that tenants' webhooks may point into, separated by commas."""
    secret_key: SecretStr | None = None
    operator_key: OperatorKey | None = None
    """Without it there is no operator's API."""
    jwt_providers: Annotated[JwtProviders, NoDecode] = ()
    cors_origins: Annotated[Origins, NoDecode] = ()
    signin_seconds: Duration = 12 * 3600
    """How long a browser stays signed in."""


def load_settings(**overrides: Any) -> Settings:
    """Read the environment. An override that is None leaves the environment's value in force."""
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        problems = (f"{_place(*e['loc'])}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors())
        raise ConfigError("; ".join(problems)) from None


def _place(setting: str | int, *within: str | int) -> str:
    return ".".join([f"{_PREFIX}{str(setting).upper()}", *map(str, within)])
