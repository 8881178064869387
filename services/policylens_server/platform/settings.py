"""A server's settings. Each is also an environment variable, such as POLICYLENS_STORE."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from policylens_server.errors import InvalidInputError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="POLICYLENS_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(default=50051, ge=0, le=65535)
    store: str = Field(default_factory=lambda: str(Path.home() / ".policylens"))
    redis: str | None = Field(default=None, pattern="^(redis|rediss|unix)://")
    device: Literal["auto", "cpu", "cuda"] = "auto"
    inference_threads: int = Field(default=1, ge=1)
    model_idle_seconds: float = Field(default=600, gt=0)

    training_workers: int = Field(default=1, ge=0)
    # For runs over several machines: this worker's HOST:PORT, and how many processes join it there.
    training_meeting: str | None = None
    training_followers: int = Field(default=0, ge=0)
    summary_workers: int = Field(default=2, ge=0)
    lease_seconds: float = Field(default=20, gt=0)  # of silence, before a job is taken over
    checkpoint_seconds: float = Field(default=60, ge=0)
    max_attempts: int = Field(default=10, ge=1)
    max_queued_jobs: int = Field(default=1000, ge=1)
    max_inference_calls: int = Field(default=1024, ge=1)
    max_upload_bytes: int = Field(default=2**30, ge=1)
    max_message_bytes: int = Field(default=64 * 2**20, ge=2**20)


def load_settings(**options: Any) -> Settings:
    """The environment's settings, overridden by those of `options` that are not None."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInputError(f"setting {problem['loc'][0]}: {problem['msg']}") from None
