"""Calls that fail, as exceptions and as gRPC statuses."""

import logging
import traceback

from grpc import StatusCode

from mirach_protocol.errors import InvalidInput, InvalidRequest, WrongModel

# A server that is stopping answers CANCELLED to calls that it had not begun.
REPLICA_GONE = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED)
_CODES = {code.value[0]: code for code in StatusCode}
_LONGEST_MESSAGE = 600  # when percent-encoded, a status must fit in 8 KiB of headers
_log = logging.getLogger("mirach.server")


class ServiceError(Exception):
    """A call failed although its request may be valid. `code` is the gRPC status."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


def failure(code: StatusCode | int, message: str | None) -> InvalidRequest | ServiceError:
    status = code if isinstance(code, StatusCode) else _CODES.get(code, StatusCode.UNKNOWN)
    if status is StatusCode.INVALID_ARGUMENT:
        return InvalidRequest(message)
    return ServiceError(status, message or "")


def status_of(error: Exception) -> tuple[StatusCode, str]:
    if isinstance(error, ServiceError):
        return error.code, error.message[:_LONGEST_MESSAGE]
    if isinstance(error, WrongModel):  # another replica or route may yet answer
        return StatusCode.FAILED_PRECONDITION, str(error)[:_LONGEST_MESSAGE]
    if isinstance(error, InvalidInput):
        return StatusCode.INVALID_ARGUMENT, str(error)[:_LONGEST_MESSAGE]
    if isinstance(error, MemoryError):
        return StatusCode.RESOURCE_EXHAUSTED, str(error)[:_LONGEST_MESSAGE] or "out of memory"
    # The exception's own text is left out: it may quote a user's attributes.
    stack = "".join(traceback.format_tb(error.__traceback__))
    _log.error("a call failed with %s", type(error).__name__, extra={"stack": stack})
    return StatusCode.INTERNAL, f"{type(error).__name__}; the server's log has the place"
