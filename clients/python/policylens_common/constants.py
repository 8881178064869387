"""Values on which the SDK and the server must agree."""

CHUNK_BYTES = 2**20  # of an upload or a download
ID = r"[a-z0-9][a-z0-9_-]{0,62}"  # of a model, or any other resource
MAX_HISTORY = 16  # no model reads more frames, except through recurrent state
MAX_REPLAYED = 1024  # observations that one call takes a recurrent policy through
# The fields of an explanation that are computed only on request.
OPTIONAL = ("earlier_masks", "reasons", "features", "overlay", "smallest_change")
MAX_SEARCHED = 2000  # features among which a smallest change is looked for
