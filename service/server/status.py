"""The errors that only a server has, and the status that each error gets on each front."""

import errno
import logging
from typing import NamedTuple

from grpc import StatusCode

from ...corpus.storage.database import DiskFullError, StoreError
from ...errors import BagrankError, InvalidInputError, NotFoundError
from ..records import CancelledCallError
from .telemetry import without_secrets

MAX_DETAIL_BYTES = 2000  # gRPC drops a status over 8 KiB, and escapes may triple it
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

log = logging.getLogger("bagrank")


class UnauthenticatedError(BagrankError):
    """The API key is missing or wrong."""


class ForbiddenError(BagrankError):
    """The request comes from another site, or names another host."""


class TooLargeError(InvalidInputError):
    """The call is over the limit on its bytes."""


class SlowCallerError(BagrankError):
    """The caller stopped sending its request, or reading its reply."""


class OverloadedError(BagrankError):
    """The server is full. The same call may succeed later."""


class StoppingError(BagrankError):
    """The server is shutting down."""


class Status(NamedTuple):
    grpc: StatusCode
    http: int
    detail: str


_STATUSES = (
    (TooLargeError, StatusCode.INVALID_ARGUMENT, 413),
    (InvalidInputError, StatusCode.INVALID_ARGUMENT, 400),
    (NotFoundError, StatusCode.NOT_FOUND, 404),
    (UnauthenticatedError, StatusCode.UNAUTHENTICATED, 401),
    (ForbiddenError, StatusCode.PERMISSION_DENIED, 403),
    (OverloadedError, StatusCode.RESOURCE_EXHAUSTED, 429),
    (StoppingError, StatusCode.UNAVAILABLE, 503),
    (SlowCallerError, StatusCode.DEADLINE_EXCEEDED, 408),
    (CancelledCallError, StatusCode.DEADLINE_EXCEEDED, 504),
    (BagrankError, StatusCode.FAILED_PRECONDITION, 409),
)


def status_of(error: Exception) -> Status:
    """Any error but ours is a fault in the server: it is logged, and the caller learns nothing of it."""
    if isinstance(error, DiskFullError) or (isinstance(error, OSError) and error.errno in _NO_ROOM):
        log.error("disk full: %s", error)
        detail = "The server's disk is full or failing, so the change was not made. Free some space, and try again."
        return Status(StatusCode.RESOURCE_EXHAUSTED, 507, detail)
    if isinstance(error, StoreError):
        log.error("store failed: %s", error)
    for kind, code, http in _STATUSES:
        if isinstance(error, kind):
            text = without_secrets(str(error)[: 4 * MAX_DETAIL_BYTES])
            return Status(code, http, text.encode(errors="replace")[:MAX_DETAIL_BYTES].decode(errors="ignore"))
    log.error("unexpected error", exc_info=error)
    return Status(StatusCode.INTERNAL, 500, "The server failed. Its log has the cause.")
