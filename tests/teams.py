"""A team's folder: the source `photos`, and a workspace in which the model `streets` is retrained."""

from scenes import write_scenes

from scenelab import api

SETTINGS = {"train.batch_size": 2, "model.hidden": 4, "train.validate_every": 99}


class Team:
    def __init__(self, folder, first=None):
        self.source, self.root, self.first = folder / "photos", folder / "workspace", first
        self.place = {"workspace": self.root, "progress": False}

    def retrain(self, epochs=6, settings=None, **options):
        """With six epochs, a challenger beats the first champion."""
        settings = SETTINGS | {"train.epochs": epochs} | (settings or {})
        return api.retrain(self.source, "streets", recipe="demo", settings=settings, **self.place | options)

    def add_photos(self, train):
        write_scenes(self.source, {"train": train})

    def runs(self):
        return {path.name for path in self.root.glob("runs/[!.]*")}

    def versions(self):
        return {f"photos@{path.stem}" for path in self.root.glob("datasets/photos/versions/*")}
