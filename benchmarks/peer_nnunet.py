"""nnU-Net's 2D configuration, set up for minutes of one core. peers.py runs it.

Its planning, preprocessing, sampling, augmentation, loss, optimizer and step are its own. What differs:

- The patch and the batch are small, and the network is the one that its planner gives for that patch.
- It computes in bfloat16, channels last. The rate's polynomial decay follows the processor's clock.
- One network trains on all images, where it would train five folds. Nothing is validated on the way.
"""

import os
import time
from pathlib import Path
from unittest.mock import patch

os.environ["nnUNet_wandb_enabled"] = "0"  # noqa: SIM112

import numpy as np
import torch
from nnunetv2.dataset_conversion.generate_dataset_json import generate_dataset_json
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.experiment_planning.plan_and_preprocess_api import (
    extract_fingerprint_dataset,
    preprocess_dataset,
)
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from PIL import Image

PATCH, BATCH = 112, 4
WINDOW_STEP = 0.8  # of a patch; its 0.5 would make prediction as long as training
DATASET = "Dataset001_Peer"
CPU = torch.device("cpu")


class Peer:
    """Trains in a scratch folder, and then scores photos."""

    def __init__(self, folder: Path, classes: list[str]) -> None:
        for part in ("raw", "preprocessed", "results"):
            (folder / part).mkdir()
            os.environ[f"nnUNet_{part}"] = str(folder / part)
        self.raw = folder / "raw" / DATASET
        self.classes = classes

    def train(self, pairs: list[tuple[Image.Image, Image.Image]], seconds: float) -> tuple[int, float]:
        """Trains on photos and masks, and returns the steps and their processor seconds."""
        self._write(pairs)
        plans, description = self._plan()
        np.random.seed(0)
        torch.manual_seed(0)
        trainer = nnUNetTrainer(plans | {"continue_training": False}, "2d", "all", description, CPU)
        with patch.dict(os.environ, nnUNet_n_proc_DA="0"):  # so it augments in this process, on this clock
            trainer.on_train_start()
        trainer.network.to(memory_format=torch.channels_last)
        trainer.optimizer.param_groups[0]["fused"] = True
        steps = 0
        started = time.process_time()
        while (spent := time.process_time() - started) < seconds:
            trainer.lr_scheduler.step(trainer.num_epochs * spent / seconds)
            batch = next(trainer.dataloader_train)
            with torch.autocast("cpu", torch.bfloat16):
                trainer.train_step(batch)
            steps += 1
        trainer.set_deep_supervision_enabled(False)
        self.predictor = nnUNetPredictor(
            WINDOW_STEP, perform_everything_on_device=False, device=CPU, allow_tqdm=False
        )
        self.predictor.manual_initialization(
            trainer.network,
            trainer.plans_manager,
            trainer.configuration_manager,
            [trainer.network.state_dict()],
            description,
            nnUNetTrainer.__name__,
            trainer.inference_allowed_mirroring_axes,
        )
        return steps, spent

    def scores(self, photo: Image.Image) -> torch.Tensor:
        """Returns [classes, height, width] from its sliding window, averaged over four mirrorings."""
        pixels = np.atleast_3d(np.asarray(photo.convert(self.mode), np.float32)).transpose(2, 0, 1)
        with torch.autocast("cpu", torch.bfloat16):
            _, probabilities = self.predictor.predict_single_npy_array(
                pixels[:, None], {"spacing": (999, 1, 1)}, save_or_return_probabilities=True
            )
        return torch.as_tensor(probabilities[:, 0]).float()

    def _write(self, pairs: list[tuple[Image.Image, Image.Image]]) -> None:
        """Writes its raw layout. Grey photos get one channel, since it augments each channel by itself."""
        has_colour = any(np.ptp(np.asarray(photo), axis=2).any() for photo, _ in pairs)
        self.mode = "RGB" if has_colour else "L"
        for part in ("imagesTr", "labelsTr"):
            (self.raw / part).mkdir(parents=True)
        for index, (photo, mask) in enumerate(pairs):
            photo.convert(self.mode).save(self.raw / f"imagesTr/{index}_0000.png", compress_level=1)
            mask.save(self.raw / f"labelsTr/{index}.png")
        names = ["background", *self.classes[1:]]
        if any(np.max(mask) == len(self.classes) for _, mask in pairs):
            names.append("ignore")
        labels = {name: value for value, name in enumerate(names)}
        generate_dataset_json(str(self.raw), dict(enumerate(self.mode)), labels, len(pairs), ".png")

    def _plan(self) -> tuple[dict, dict]:
        """Plans and preprocesses, and returns the plans and the data set's description."""
        extract_fingerprint_dataset(1, num_processes=1, verbose=False, show_progress_bar=False)
        planner = ExperimentPlanner(DATASET)
        plans = planner.plan_experiment()
        planned = plans["configurations"]["2d"]
        small = planner.get_plans_for_configuration(planned["spacing"], (PATCH, PATCH), "", 0, {})
        planned.update(patch_size=small["patch_size"], architecture=small["architecture"], batch_size=BATCH)
        planner.save_plans(plans)
        preprocess_dataset(1, configurations=["2d"], num_processes=[1], show_progress_bar=False)
        return plans, planner.dataset_json
