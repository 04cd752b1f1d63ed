"""Lightning with slow loading, validation and saving, and a clock around each."""

import time

import lightning
import torch
from clock import Phases
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

clock = Phases()


class Slow(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        time.sleep(0.04)
        return super().__getitem__(index)


class SlowDisk(TorchCheckpointIO):
    def save_checkpoint(self, *args, **kwargs):
        with clock.within("checkpoint"):
            time.sleep(1.5)
            super().save_checkpoint(*args, **kwargs)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def on_train_batch_start(self, *_):
        clock.enter("compute")

    def training_step(self, batch, index):
        time.sleep(0.06)
        return self.layer(batch[0]).sum()

    def on_train_batch_end(self, *_):
        clock.enter("data_wait")

    def on_validation_start(self):
        if not self.trainer.sanity_checking:
            clock.enter("validation")

    def validation_step(self, batch, index):
        time.sleep(0.05)

    def on_train_epoch_end(self):
        clock.enter("other")
        time.sleep(1)


train, held_out = (torch.utils.data.DataLoader(Slow(torch.ones(n, 4))) for n in (30, 15))
saving = ModelCheckpoint(save_top_k=-1, save_on_train_epoch_end=True)
options = {"logger": False, "enable_progress_bar": False, "accumulate_grad_batches": 2}
trainer = lightning.Trainer(max_epochs=3, callbacks=[saving], plugins=[SlowDisk()], **options)
trainer.fit(Model(), train, held_out)
clock.save()
