"""Finds what crashes and interrupted deletes leave in the store: objects that nothing refers to."""

import logging
import re
import time
from typing import Any

from google.protobuf.empty_pb2 import Empty

from policylens_server.cancellation import check_cancelled
from policylens_server.errors import CorruptDataError, NotFoundError, PreconditionError
from policylens_server.storage.backend import Entry
from policylens_server.storage.collection import MAX_WRITE_SECONDS, Collection, receipt_in
from policylens_server.storage.local import DRAFT
from policylens_server.storage.receipts import RECEIPTS
from policylens_server.storage.store import Store

log = logging.getLogger(__name__)
# Only these folders are looked at, since a user may keep other things beside them.
COLLECTIONS = (
    *("annotationSets", "checks", "comparisons", "diagnoses", "jobs", "models"),
    *("predicateSpecs", "summaries", "traces"),
    *("conceptReports", "relianceReports"),
)
FOLDERS = (*COLLECTIONS, "modelVersions", "pending", "doctor", RECEIPTS)
MIN_AGE_SECONDS = 2 * MAX_WRITE_SECONDS  # anything younger may be part of a write in progress

FILE = re.compile(r"(?P<resource>[^/]+/.+)/(?P<folder>[0-9a-f]{8})/[^/]+")
PART_OF_JOB = re.compile(r"jobs/([^/]+)/.+|pending/[^/]+/([^/]+)")
UNNAMED = re.compile(rf"{RECEIPTS}/[0-9a-f]{{64}}|doctor/[0-9a-f]{{16}}")  # receipts and probes


def sweep(store: Store) -> list[Entry]:
    """Deletes the leftovers, and gives them."""
    found = leftovers(store)
    for entry in found:
        check_cancelled()
        store.delete(entry.key)
    if found:
        log.info("swept %d leftover files, of %d bytes", len(found), sum(e.size for e in found))
    return found


def leftovers(store: Store) -> list[Entry]:
    oldest = time.time() - MIN_AGE_SECONDS
    entries = [entry for folder in FOLDERS for entry in store.entries(folder)]
    # Manifests are read after the listing, so each is at least as new as the files that it lists.
    names = {entry.key.removesuffix(".json") for entry in entries if is_manifest(entry.key)}
    manifests = {name: _manifest(store, name) for name in names}
    receipts = {found.key for m in manifests.values() if (found := receipt_in(m or {}))}

    def is_left_over(key: str) -> bool:
        if DRAFT.fullmatch(key):
            return True
        if UNNAMED.fullmatch(key):
            return key not in receipts
        if (job := PART_OF_JOB.fullmatch(key)) and manifests.get(
            f"jobs/{job[1] or job[2]}"
        ) is None:
            return True
        if (file := FILE.fullmatch(key)) and is_manifest(f"{file['resource']}.json"):
            manifest = manifests.get(file["resource"])
            return manifest is None or manifest.get("folder", file["folder"]) != file["folder"]
        return False

    return [entry for entry in entries if entry.modified < oldest and is_left_over(entry.key)]


def is_manifest(key: str) -> bool:
    """`{collection}/{id}.json`, or that of a job's checkpoint."""
    parts = key.split("/")
    nested = parts[2:-1] == ["checkpoints"]
    return key.endswith(".json") and parts[0] in COLLECTIONS and (len(parts) == 2 or nested)


def _manifest(store: Store, name: str) -> dict[str, Any] | None:
    """None if it is gone, and empty if it cannot be read: then its files may still be wanted."""
    check_cancelled()
    prefix, _, identifier = name.rpartition("/")
    try:
        return Collection(store, prefix, "resource", Empty).manifest(identifier)
    except NotFoundError:
        return None
    except (CorruptDataError, PreconditionError):
        return {}
