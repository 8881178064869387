"""The floor: a gRPC stream that answers each message with as many bytes as an explanation has."""

import asyncio
import sys

import grpc

REPLY = bytes(600)


async def echo(_: object, context: grpc.aio.ServicerContext) -> None:
    while await context.read() is not grpc.aio.EOF:
        await context.write(REPLY)


async def main(port: str) -> None:
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Echo", methods)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


asyncio.run(main(sys.argv[1]))
