"""The names of the files that pass between the worker, the trainer and the store."""

from policylens_server.platform.models import GRAPH

__all__ = ["GRAPH"]

# The trainer's inputs. One that is not needed is empty.
SETTINGS = "settings.json"
ANNOTATIONS = "annotations.npz"
START = "start.safetensors"  # a checkpoint, or the weights of a base model
EARLIER_STEPS = "earlier-steps"  # those of the base model
INPUTS = (SETTINGS, ANNOTATIONS, START, EARLIER_STEPS)

DESCRIPTION = "model.binpb"

# What a trained model keeps, besides its graph.
WEIGHTS = "weights.safetensors"
CONFIG = "config.yaml"
CURVE = "curve.csv"
