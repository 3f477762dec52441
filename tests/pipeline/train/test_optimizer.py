import pytest
import torch
from scenes import scenes_to_train_on, trainer_for

from scenelab.pipeline.train.optimizer import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_a_matrix_keeps_its_singular_vectors_and_gets_values_near_one(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised([matrix])[0] @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < values.diag().min() <= values.diag().max() < 1.25


def test_tensors_in_one_batch_get_what_each_gets_alone():
    torch.manual_seed(0)
    tensors = [torch.randn(shape) for shape in [(16, 40), (90, 16), (16, 8, 3, 3), (16, 16), (24, 16, 1, 1)]]
    for tensor, together in zip(tensors, orthogonalised(tensors), strict=True):
        (alone,) = orthogonalised([tensor.flatten(1)])
        torch.testing.assert_close(together, alone.view(tensor.shape), atol=1e-5, rtol=0)


@pytest.mark.parametrize("in_bfloat16", [True, False])
@pytest.mark.parametrize("is_orthogonal", [True, False])
def test_its_updates_are_those_of_pytorchs_optimisers(is_orthogonal, in_bfloat16):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.full((16, 24), 0.1)) for _ in range(2))
    group = {"params": [ours], "orthogonal": is_orthogonal, "weight_decay": 0.1}
    muon = Muon([group], 0.1, (0.9, 0.999), in_bfloat16)
    peer = (
        torch.optim.Muon([theirs], 0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
        if is_orthogonal
        else torch.optim.AdamW([theirs], 0.1, weight_decay=0.1)
    )
    for _ in range(3):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.clone()
        muon.step()
        peer.step()
    torch.testing.assert_close(ours, theirs, atol=0.004 if is_orthogonal else 1e-6, rtol=0)  # its bfloat16


@pytest.mark.parametrize(("backbone", "is_pretrained"), [("resnet10t", True), ("tiny", False)])
def test_pretrained_layers_and_class_scores_keep_adamw(tmp_path, backbone, is_pretrained):
    trainer = trainer_for(
        "quick",
        scenes_to_train_on(tmp_path, 1),
        f"model={{backbone: {backbone}, pretrained: false}}",
        "train.freeze=none",
        "train.frozen_features=computed",
    )
    orthogonal = {
        p for group in trainer.optimizer.param_groups if group["orthogonal"] for p in group["params"]
    }
    names = {name for name, parameter in trainer.network.named_parameters() if parameter in orthogonal}
    assert {name.partition(".")[0] for name in names} == {"backbone", "context", "details", "decoder"}
    assert orthogonal.isdisjoint(trainer.network.backbone.body().parameters()) == is_pretrained
    assert not any("token_scores" in name or "recurrent" in name for name in names)


@pytest.mark.parametrize("optimizer", ["muon", "sgd", "adamw"])
def test_with_float16_an_overflow_is_skipped_without_reading_a_value(optimizer, tmp_path, monkeypatch):
    data = scenes_to_train_on(tmp_path, 1)
    monkeypatch.delattr(torch.amp.GradScaler, "_maybe_opt_step")  # which reads whether there was one

    def weights_after(precision, gradients):
        trainer = trainer_for("demo", data, f"train.optimizer={optimizer}", f"train.precision={precision}")
        scaler = trainer.scaler
        for factor in gradients:
            torch.manual_seed(0)
            for weight in trainer.network.parameters():
                weight.grad = scaler.scale(factor * torch.randn_like(weight))
            scaler.unscale_(trainer.optimizer)
            scaler.step(trainer.optimizer)
            scaler.update()
        return trainer.network.state_dict()

    with_overflows = weights_after("float16", [torch.inf, 1, torch.nan, -0.5])
    torch.testing.assert_close(with_overflows, weights_after("float32", [1, -0.5]), atol=1e-6, rtol=0)
