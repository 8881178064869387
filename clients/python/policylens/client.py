"""One client for the whole API."""

from policylens.diagnosis import DiagnosisCalls
from policylens.inference import InferenceCalls
from policylens.jobs import JobCalls
from policylens.models import ModelCalls
from policylens.training import TrainingCalls


class Client(InferenceCalls, DiagnosisCalls, JobCalls, ModelCalls, TrainingCalls):
    """A connection to a PolicyLens server. Threads may share it."""
