"""Apart from the tracer, which is slow to import."""


class UntraceableError(Exception):
    """A model's step cannot be made one graph, so it must run on the CPU."""
