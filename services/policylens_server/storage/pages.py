"""The pages of List calls."""

import base64
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from google.protobuf.message import Message

from policylens_server.errors import CorruptDataError, InvalidInputError, NotFoundError

log = logging.getLogger(__name__)
MAX_PAGE_BYTES = 3 * 2**20  # by default, a gRPC client refuses a reply of over 4 MiB
Item = TypeVar("Item", bound=Message)


def page(
    ids: Sequence[str], get: Callable[[str], Item], size: int, token: str
) -> tuple[list[Item], str]:
    """One page, from sorted ids, and the token of the next. Large items make a page shorter."""
    if size < 0:
        raise InvalidInputError("page_size cannot be negative")
    try:
        after = base64.b16decode(token).decode()
    except ValueError:
        raise InvalidInputError("page_token is not one that this server gave") from None
    remaining = [identifier for identifier in ids if identifier > after]
    items: list[Item] = []
    room = MAX_PAGE_BYTES
    for identifier in remaining[: min(size or 100, 1000)]:
        try:
            item = get(identifier)
            room -= item.ByteSize()
            if items and room < 0:
                break
            items.append(item)
        except NotFoundError:  # deleted since it was listed
            pass
        except CorruptDataError as error:  # it must not hide the rest; `doctor` reports it
            log.error("left out of a list: %s", error)
        after = identifier
    more = remaining and after != remaining[-1]
    return items, base64.b16encode(after.encode()).decode() if more else ""
