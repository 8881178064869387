"""What the SDK and the server share. It is not a public API."""
