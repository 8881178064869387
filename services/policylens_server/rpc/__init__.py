"""The gRPC server: its guards, and the services that every process mounts."""
