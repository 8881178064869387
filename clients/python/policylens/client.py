"""One client for the whole API."""

from policylens.diagnosis import DiagnosisCalls
from policylens.importing import ImportCalls
from policylens.reliance import RelianceCalls


class Client(RelianceCalls, DiagnosisCalls, ImportCalls):
    """A connection to a PolicyLens server. Threads may share it."""
