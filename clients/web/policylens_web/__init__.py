"""The console: a local page that talks gRPC, like any other client."""
