"""What a call raises."""

import grpc
from google.rpc import status_pb2


class PolicyLensError(Exception):
    """The server refused a call, or could not be reached. `code` is its gRPC status."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message

    @classmethod
    def from_status(cls, status: status_pb2.Status) -> "PolicyLensError":
        code = next(code for code in grpc.StatusCode if code.value[0] == status.code)
        return cls(code, status.message)

    @classmethod
    def from_rpc(cls, error: grpc.RpcError, address: str) -> "PolicyLensError":
        code, message = error.code(), error.details() or ""
        ours = any(key == "grpc-status-details-bin" for key, _ in error.trailing_metadata() or ())
        if code == grpc.StatusCode.UNAVAILABLE and not ours:
            message = f"cannot reach a PolicyLens server at {address}: {message}"
        elif code == grpc.StatusCode.UNIMPLEMENTED:
            message = f"the server at {address} does not run the service that this call needs"
        return cls(code, message)
