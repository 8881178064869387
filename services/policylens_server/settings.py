"""A server's settings. Each is also an environment variable, such as POLICYLENS_STORE."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from policylens_server.errors import InvalidInputError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="POLICYLENS_", env_ignore_empty=True)

    # An address or a name. Any but loopback needs `api_keys` or `allow_anonymous`.
    host: str = "127.0.0.1"
    port: int = Field(default=50051, ge=0, le=65535)
    # Their URLs can hold passwords, so neither is ever printed.
    store: str = Field(default_factory=lambda: str(Path.home() / ".policylens"), repr=False)
    redis: str | None = Field(default=None, pattern="^(redis|rediss|unix)://", repr=False)

    # Entries of KEY:SCOPE[,SCOPE...], with spaces or new lines between them. A key is at least 16
    # visible ASCII characters, with no colon. Scopes: explain, summarize, train, admin (all).
    # A call carries `authorization: Bearer KEY`; only health checks need none.
    api_keys: SecretStr | None = None
    allow_anonymous: bool = False  # serve any address without keys; an error with `api_keys`
    # Paths of PEM files. The first two turn TLS on, and are read again when they change.
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None  # mutual TLS: clients need a certificate that it signed

    # Prometheus metrics, over plain HTTP at /metrics on `host`, with no key.
    metrics_port: int | None = Field(default=None, ge=0, le=65535)
    # gRPC health alone, without TLS, on `host`: Kubernetes' gRPC probes cannot speak TLS.
    health_port: int | None = Field(default=None, ge=0, le=65535)
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["info", "warning", "error"] = "info"  # info has a line for each call
    # An OpenTelemetry collector's OTLP/gRPC address, such as http://collector:4317.
    otlp_endpoint: str | None = Field(default=None, pattern="^https?://", repr=False)

    # On SIGTERM health turns NOT_SERVING, new calls are refused and jobs are handed back at once.
    # Open streams then have this long to end.
    shutdown_grace_seconds: float = Field(default=20, ge=0)
    # Older connections are asked to reconnect, so that clients find new replicas. Their open
    # streams carry on. 0 never asks.
    max_connection_age_seconds: float = Field(default=300, ge=0, le=2_000_000)
    # Calls from one key to one process, with a burst of a second's worth. Frames within a stream
    # do not count. 0 is no limit.
    max_requests_per_second: float = Field(default=2000, ge=0)

    device: Literal["auto", "cpu", "cuda"] = "auto"
    cuda_graphs: bool = False
    inference_workers: int = Field(default=1, ge=1, le=256)  # processes, on one port
    inference_threads: int = Field(default=1, ge=1)
    model_idle_seconds: float = Field(default=600, gt=0)

    # Modules or .py files that register Gymnasium environments, with commas between them.
    env_packages: str | None = None

    training_workers: int = Field(default=1, ge=0)
    # For runs over several machines: this worker's HOST:PORT, and how many processes join it there.
    training_meeting: str | None = None
    training_followers: int = Field(default=0, ge=0)
    max_training_bytes: int | None = Field(default=None, ge=1)  # memory; by default, the machine's
    summary_workers: int = Field(default=2, ge=0)
    lease_seconds: float = Field(default=20, gt=0)  # of silence, before a job is taken over
    checkpoint_seconds: float = Field(default=60, ge=0)
    max_attempts: int = Field(default=10, ge=1)
    max_queued_jobs: int = Field(default=1000, ge=1)
    max_open_calls: int = Field(default=4096, ge=1)
    max_inference_calls: int = Field(default=1024, ge=1)
    max_inference_bytes: int = Field(default=2**31, ge=2**20)  # for the memories of all games
    max_upload_bytes: int = Field(default=2**30, ge=1)
    max_analysis_bytes: int = Field(default=6 * 2**30, ge=2**28)  # memory, for work on a trace
    max_message_bytes: int = Field(default=64 * 2**20, ge=2**20)


def load_settings(**options: Any) -> Settings:
    """The environment's settings, overridden by those of `options` that are not None."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInputError(f"setting {problem['loc'][0]}: {problem['msg']}") from None
