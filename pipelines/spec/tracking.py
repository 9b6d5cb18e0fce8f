"""The spec's `tracking` section, and what a tracked run's tasks are told."""

from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator

from shapeline.components.lib.artifacts.lineage import Origin
from shapeline.components.lib.core.settings import Settings


class TrackingOptions(Settings):
    """Where runs are logged, to be compared. Without this section nothing is sent anywhere."""

    mlflow: str
    """The address of an MLflow tracking server, such as `http://mlflow:5000`."""
    experiment: str | None = Field(default=None, min_length=1)
    """The MLflow experiment that gets the runs; by default the spec's `name`."""

    @field_validator("mlflow")
    @classmethod
    def _is_a_server(cls, address: str) -> str:
        url = urlsplit(address)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("give the server's address, starting with http:// or https://")
        if "@" in url.netloc or url.query:
            raise ValueError(
                "take the credentials out of the address, and set MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, in the environment"
            )
        # The address of one of the server's pages, copied from a browser, names the server too.
        return url._replace(fragment="").geturl().rstrip("/")


class TrackedJob(BaseModel):
    """What is known of a tracked run before it starts."""

    name: str
    options: TrackingOptions
    origin: Origin = Origin()
    runner: str
    last_step: str = ""
    """On a cluster, the step whose success ends the run."""
