"""What every service stands on: settings, the store, jobs, models and the gRPC server."""
