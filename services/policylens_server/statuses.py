"""The one place where exceptions become gRPC statuses."""

import logging

from google.rpc import code_pb2, error_details_pb2, status_pb2

from policylens_server import errors

log = logging.getLogger(__name__)
CODES: dict[type[Exception], int] = {
    errors.InvalidInputError: code_pb2.INVALID_ARGUMENT,
    errors.NotFoundError: code_pb2.NOT_FOUND,
    errors.AlreadyExistsError: code_pb2.ALREADY_EXISTS,
    errors.LimitError: code_pb2.RESOURCE_EXHAUSTED,
    errors.PreconditionError: code_pb2.FAILED_PRECONDITION,
    errors.CorruptDataError: code_pb2.DATA_LOSS,
    errors.UnavailableError: code_pb2.UNAVAILABLE,
    errors.UnauthenticatedError: code_pb2.UNAUTHENTICATED,
    errors.PermissionDeniedError: code_pb2.PERMISSION_DENIED,
}
MAX_MESSAGE_BYTES = 1500  # gRPC puts it twice, escaped, in trailers that can hold 8 kB


def status_of(error: BaseException) -> status_pb2.Status:
    code = next((code for kind, code in CODES.items() if isinstance(error, kind)), None)
    message = " ".join(str(error).splitlines()).encode(errors="replace")
    if code is None:
        log.error("unexpected failure", exc_info=error)
        code, message = code_pb2.INTERNAL, b"the server failed; its log has the cause"
    status = status_pb2.Status(
        code=code, message=message[:MAX_MESSAGE_BYTES].decode(errors="ignore")
    )
    reason = error_details_pb2.ErrorInfo(reason=code_pb2.Code.Name(code), domain="policylens")
    status.details.add().Pack(reason)
    return status
