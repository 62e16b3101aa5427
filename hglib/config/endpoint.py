"""The address of an OpenAI-compatible server, and how to call it."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, JsonValue, field_validator

from hglib.config import Config, Count, Positive


class Endpoint(Config):
    """A model behind an OpenAI-compatible chat API. In a study file, a table of the same keys.

    Replies are stored by `model` and request, not by `url`, so a server may move between calls.

    Args:
        url: The API's base URL, which usually ends in `/v1`.
        model: The model's name on that server.
        api_key_variable: The name of the environment variable that holds the API key. By default
            no key is sent, except `OPENAI_API_KEY` to `https://api.openai.com`.
        concurrency: The maximum number of requests in flight.
        max_retries: For each request, after a timeout, a rate limit or a server error.
        timeout: Seconds to wait for each attempt.
        extra_body: Parameters to add to each request, or to replace.
        omit: Parameters that the server rejects, such as "logprobs" or "temperature".

    >>> print(Endpoint("http://127.0.0.1:8000/v1", model="Qwen/Qwen3-32B"))
    Qwen/Qwen3-32B
    """

    model_config = ConfigDict(hide_input_in_errors=True)  # an invalid value may be an API key

    url: str
    model: Annotated[str, Field(min_length=1)]
    api_key_variable: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    concurrency: Count = 8
    max_retries: Annotated[int, Field(ge=0)] = 5
    timeout: Positive = 300.0
    extra_body: dict[str, JsonValue] = {}
    omit: tuple[str, ...] = ()

    def __init__(self, url: str | None = None, **settings: Any) -> None:
        super().__init__(**settings, **({} if url is None else {"url": url}))

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("must start with http:// or https://, as in http://127.0.0.1:8000/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(
                "must have no credentials or query, since it is stored with the run; put the API "
                "key in an environment variable, and name that in `api_key_variable`"
            )
        return url

    def __str__(self) -> str:
        return self.model
