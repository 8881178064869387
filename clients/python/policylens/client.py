"""One client for the whole API."""

from policylens.jobs import JobCalls
from policylens.models import ModelCalls
from policylens.summarizer import SummarizerCalls
from policylens.training import TrainingCalls


class Client(SummarizerCalls, JobCalls, ModelCalls, TrainingCalls):
    """A connection to a PolicyLens server. Threads may share it."""
