"""Monitoring's settings, from the environment."""

from pydantic_settings import BaseSettings, SettingsConfigDict


class MonitoringSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PERDURE_", env_ignore_empty=True, frozen=True)

    metrics_tenants: str = ""
    """The tenants that get series of their own, separated by commas."""

    @property
    def named_tenants(self) -> frozenset[str]:
        return frozenset(self.metrics_tenants.replace(",", " ").split())
