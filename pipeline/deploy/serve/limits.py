"""What one request, and one replica's queue, may cost."""

from pydantic import BaseModel, Field


class RequestLimits(BaseModel, frozen=True, allow_inf_nan=False):
    max_megabytes: float = Field(32, gt=0, le=2000)
    """Of a request's body."""
    max_megapixels: float = Field(25, ge=0.1, le=178)
    max_queue: int = Field(16, ge=1, le=1000)
    """Requests that a replica holds at once, from their first byte to their answer."""
    upload_seconds: float = Field(60, gt=0)
    """For a body to arrive, as it takes up a place in the queue meanwhile."""
