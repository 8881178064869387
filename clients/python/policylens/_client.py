"""One client for the whole API."""

from policylens._diagnosis import DiagnosisCalls
from policylens._importing import ImportCalls
from policylens._reliance import RelianceCalls


class Client(RelianceCalls, DiagnosisCalls, ImportCalls):
    """A connection to a PolicyLens server. Threads may share it."""
