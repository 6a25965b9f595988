"""Where the operator has events and messages sent."""

from perdure.spec.base import Section


class WebhookSpec(Section):
    url: str


class NotificationSpec(Section):
    url: str
