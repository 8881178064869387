"""What the console holds while it runs. Everything that lasts is on the server."""

from pathlib import Path
from typing import cast

from flask import current_app
from werkzeug.local import LocalProxy

from policylens import Client
from policylens_web.game import WatchedGames
from policylens_web.held_files import HeldFiles
from policylens_web.work import Works


class Console:
    def __init__(self, client: Client, samples: Path) -> None:
        self.client, self.games, self.works = client, WatchedGames(client), Works()
        self.held = HeldFiles()
        self.samples = {path.stem: path for path in sorted(samples.glob("*.csv"))}

    def close(self) -> None:
        self.games.close()
        self.works.close()
        self.held.close()


console = cast(Console, LocalProxy(lambda: current_app.extensions["console"]))
