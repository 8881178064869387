"""What a call raises."""

from typing import Any

import grpc
from google.rpc import status_pb2


class PolicyLensError(Exception):
    """The server refused a call, or could not be reached. `code` is its gRPC status.

    `request_id`, where there is one, finds the call in the server's log.
    """

    def __init__(self, code: grpc.StatusCode, message: str, request_id: str = "") -> None:
        super().__init__(message)
        self.code, self.message, self.request_id = code, message, request_id

    @classmethod
    def from_status(cls, status: status_pb2.Status) -> "PolicyLensError":
        code = next(code for code in grpc.StatusCode if code.value[0] == status.code)
        return cls(code, status.message)

    @classmethod
    def from_timeout(cls, address: str) -> "PolicyLensError":
        """For a server at `address` that let a deadline pass."""
        return cls(
            grpc.StatusCode.DEADLINE_EXCEEDED,
            f"the server at {address} did not answer in time; if it is only slow, raise the "
            "client's `timeout` or POLICYLENS_TIMEOUT",
        )

    @classmethod
    def from_rpc(cls, error: grpc.RpcError, address: str) -> "PolicyLensError":
        code, message = error.code(), error.details() or ""
        pairs: Any = error.trailing_metadata() or ()
        trailers = dict(iter(pairs))
        request_id = str(trailers.get("x-request-id", ""))
        if code == grpc.StatusCode.DEADLINE_EXCEEDED and "grpc-status-details-bin" not in trailers:
            return cls.from_timeout(address)
        if code == grpc.StatusCode.UNAVAILABLE and "grpc-status-details-bin" not in trailers:
            message = f"cannot reach a PolicyLens server at {address}: {message}"
        elif code == grpc.StatusCode.UNIMPLEMENTED:
            message = f"the server at {address} does not run the service that this call needs"
        elif code == grpc.StatusCode.INTERNAL and request_id:
            message += f" (request {request_id})"
        return cls(code, message, request_id)


def invalid(cause: str) -> PolicyLensError:
    """What the server would have answered, for input that cannot even be sent."""
    return PolicyLensError(grpc.StatusCode.INVALID_ARGUMENT, cause)
