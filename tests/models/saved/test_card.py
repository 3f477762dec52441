import json

import pytest
from untrained import make_model

from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import NewerFormatError


def parsed_with(section, **values):
    """Reads a card whose stored recipe holds these values."""
    content = make_model().card.model_dump(mode="json")
    content["recipe"][section] |= values
    return ModelCard.parse(json.dumps(content).encode(), "model.json")


def test_a_card_stores_its_recipe_without_the_machines_that_trained_it(tmp_path):
    card = make_model(scale=2).card
    on_gpu = card.model_copy(update={"recipe": card.recipe.changed({"execution.device": "gpu"})})
    on_gpu.write(tmp_path / "model.json")
    assert list(json.loads((tmp_path / "model.json").read_text())["recipe"]) == [
        "model",
        "data",
        "loss",
        "train",
    ]
    assert ModelCard.read(tmp_path / "model.json") == card


def test_a_card_with_removed_keys_keeps_its_fineness_and_counts_all_its_epochs():
    assert parsed_with("data", fineness=1.25).recipe.data.fineness == 1.25
    assert parsed_with("train", head_epochs=8, epochs=2).recipe.train.epochs == 10


@pytest.mark.parametrize("values", [{"heads": 4}, {"context": "dag16"}])
def test_a_network_of_a_later_version_asks_for_an_upgrade(values):
    with pytest.raises(NewerFormatError, match=rf"(?s)model\.{next(iter(values))} .*upgrade scenelab"):
        parsed_with("model", **values)
