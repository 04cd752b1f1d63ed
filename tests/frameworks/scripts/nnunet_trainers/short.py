"""nnU-Net's own way to change a training: a subclass, which `-tr` names."""

import gc
import os

import numpy as np
import torch
from clock import Clock
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer


class Short(nnUNetTrainer):
    def __init__(self, plans, configuration, fold, dataset_json, device):
        np.random.seed(0)
        torch.manual_seed(0)
        super().__init__(plans, configuration, fold, dataset_json, device)
        self.num_epochs = int(os.environ.get("EPOCHS", 1))
        self.num_iterations_per_epoch = int(os.environ.get("ITERATIONS", 60))
        self.num_val_iterations_per_epoch, self.clock = 1, Clock()
        torch.set_num_threads(1)  # With `-device cpu`, nnU-Net takes every core of the machine.

    def on_train_epoch_start(self):
        super().on_train_epoch_start()
        self.clock.epoch()

    def train_step(self, batch):
        self.clock.begin()
        self.clock.saw(batch["data"])
        # A corner of one patch keeps the step short beside the augmentation, as on a GPU.
        targets = [
            each[:1, :, : 16 >> at, : 16 >> at, : 16 >> at]
            for at, each in enumerate(batch["target"])
        ]
        result = super().train_step(
            {"data": batch["data"][:1, :, :16, :16, :16], "target": targets}
        )
        self.clock.end()
        return result

    def on_epoch_end(self):
        super().on_epoch_end()
        gc.collect()  # Each epoch's progress chart is 65 MB of cyclic garbage.

    def on_train_end(self):
        self.clock.save()
        super().on_train_end()
