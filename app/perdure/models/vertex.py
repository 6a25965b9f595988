"""A Google service account, for Vertex AI."""

import asyncio
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any


class ServiceAccount:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._checked = False
        self._credentials: Any = None
        self._refreshing = asyncio.Lock()

    def problem(self) -> str | None:
        if self._checked:
            return None
        try:
            content = json.loads(self.file.read_bytes())
        except OSError as error:
            return f"vertex_credentials_file {self.file} can't be read: {error.strerror}"
        except ValueError:
            content = None
        if not isinstance(content, dict) or "type" not in content:
            return f"vertex_credentials_file {self.file} is not a Google credentials file in JSON"
        if not (find_spec("google") and find_spec("google.auth")):
            return "Vertex AI needs Google's libraries: pip install 'perdure[vertex]'"
        self._checked = True
        return None

    async def token(self) -> str:
        """The key for Vertex AI's OpenAI-compatible endpoint. litellm gets its own for the native one."""
        async with self._refreshing:
            if self._credentials is None or not self._credentials.valid:
                self._credentials = await asyncio.to_thread(self._sign_in)
            return str(self._credentials.token)

    def _sign_in(self) -> Any:
        from google.auth.transport.requests import Request
        from google.oauth2 import service_account

        google: Any = service_account
        credentials = google.Credentials.from_service_account_info(
            json.loads(self.file.read_bytes()), scopes=["https://www.googleapis.com/auth/cloud-platform"]
        )
        credentials.refresh(Request())
        return credentials
