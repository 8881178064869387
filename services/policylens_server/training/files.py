"""The files that pass between the worker and the trainer, besides a model's own."""

# The trainer's inputs. One that is not needed is empty.
SETTINGS = "settings.json"
ANNOTATIONS = "annotations.npz"
START = "start.safetensors"  # a checkpoint, or the weights of a base model
EARLIER_STEPS = "earlier-steps"  # those of the base model
INPUTS = (SETTINGS, ANNOTATIONS, START, EARLIER_STEPS)

DESCRIPTION = "model.binpb"  # an output
