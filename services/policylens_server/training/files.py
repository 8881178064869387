"""The files that pass between the worker and the trainer, besides a model's own."""

# The trainer's inputs. One that is not needed is empty.
SETTINGS = "settings.json"
ANNOTATIONS = "annotations.npz"
START = "start.safetensors"  # a checkpoint, or the weights of a base model
DESCRIPTION = "model.binpb"  # with its base model's steps; the trainer writes it back, completed
ENCODER_ONLY = "encoder-only"  # not empty if the run ends after its warm-up
INPUTS = (SETTINGS, ANNOTATIONS, START, DESCRIPTION, ENCODER_ONLY)
