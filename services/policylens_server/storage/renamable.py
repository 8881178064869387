"""Resources whose `display_name` can be changed."""

from google.protobuf import json_format

from policylens_server.errors import InvalidInputError
from policylens_server.storage.collection import Collection, Resource

DISPLAY_NAME = "display_name"  # the attached file
MAX_DISPLAY_NAME = 200


class Renamable(Collection[Resource]):
    def rename(self, identifier: str, display_name: str) -> None:
        name = " ".join(display_name.split())
        if not 0 < len(name) <= MAX_DISPLAY_NAME:
            raise InvalidInputError(f"a display name has 1 to {MAX_DISPLAY_NAME} characters")
        self.attach(identifier, DISPLAY_NAME, name.encode())

    def get(self, identifier: str) -> Resource:
        manifest = self.manifest(identifier)
        name = self.store.get(self._file_key(identifier, manifest, DISPLAY_NAME))
        return renamed(self._resource_in(identifier, manifest), name)


def renamed(resource: Resource, name: bytes | None) -> Resource:
    if name:
        json_format.ParseDict({DISPLAY_NAME: name.decode(errors="replace")}, resource)
    return resource
