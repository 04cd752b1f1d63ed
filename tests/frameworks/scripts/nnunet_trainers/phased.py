"""The short trainer with slow saving, and a clock around each part."""

import time

import torch
from clock import Phases
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

clock = Phases()


class SlowToSave:
    def __reduce__(self):
        time.sleep(1.5)
        return list, ()


def corner(batch):
    targets = [t[:1, :, : 16 >> n, : 16 >> n, : 16 >> n] for n, t in enumerate(batch["target"])]
    return {"data": batch["data"][:1, :, :16, :16, :16], "target": targets}


class Phased(nnUNetTrainer):
    def __init__(self, plans, configuration, fold, dataset_json, device):
        super().__init__(plans, configuration, fold, dataset_json, device)
        self.num_epochs, self.save_every = 3, 1
        self.num_iterations_per_epoch, self.num_val_iterations_per_epoch = 20, 8
        torch.set_num_threads(1)

    def on_train_epoch_start(self):
        super().on_train_epoch_start()
        if self.current_epoch:
            clock.enter("data_wait")

    def train_step(self, batch):
        clock.enter("compute")
        time.sleep(0.05)
        result = super().train_step(corner(batch))
        clock.enter("data_wait")
        return result

    def on_validation_epoch_start(self):
        clock.enter("validation")
        super().on_validation_epoch_start()

    def validation_step(self, batch):
        time.sleep(0.05)
        return super().validation_step(corner(batch))

    def on_epoch_end(self):
        clock.enter("other")
        super().on_epoch_end()

    def save_checkpoint(self, filename):
        with clock.within("checkpoint"):
            self.my_init_kwargs["slow"] = SlowToSave()
            super().save_checkpoint(filename)

    def perform_actual_validation(self, *args):
        clock.enter("validation")
        super().perform_actual_validation(*args)
        clock.save()
