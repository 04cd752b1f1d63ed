"""The Trainer with slow loading, evaluation and saving, and a clock around each."""

import time

import torch
import transformers
from clock import Phases

clock = Phases()


class Slow(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        time.sleep(0.04)
        return {"pixel_values": super().__getitem__(index)[0], "labels": 0}


class Timing(transformers.TrainerCallback):
    def on_step_begin(self, *_, **__):
        clock.enter("compute")

    def on_step_end(self, *_, **__):
        clock.enter("data_wait")


class Trainer(transformers.Trainer):
    def evaluate(self, *args, **kwargs):
        with clock.within("validation"):
            return super().evaluate(*args, **kwargs)

    def _save(self, *args, **kwargs):
        with clock.within("checkpoint"):
            time.sleep(1.5)
            return super()._save(*args, **kwargs)


sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **sizes))
model.register_forward_pre_hook(lambda *_: time.sleep(0.06))
arguments = transformers.TrainingArguments(
    "out",
    use_cpu=True,
    num_train_epochs=2,
    per_device_train_batch_size=1,
    per_device_eval_batch_size=1,
    eval_strategy="steps",
    eval_steps=25,
    save_steps=25,
    disable_tqdm=True,
    report_to=[],
)
train, held_out = (Slow(torch.ones(n, 3, 32, 32)) for n in (40, 15))
Trainer(model, arguments, train_dataset=train, eval_dataset=held_out, callbacks=[Timing()]).train()
clock.save()
