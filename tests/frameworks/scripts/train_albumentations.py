"""Transforms that hold their own generators: train_albumentations.py IMAGES WORKERS."""

import sys

import albumentations
import clock
import cv2
import torch
from torchvision.datasets import ImageFolder

torch.manual_seed(0)
augment = albumentations.Compose(
    [albumentations.RandomResizedCrop((64, 64)), albumentations.GaussNoise(p=1)], seed=0
)
dataset = ImageFolder(sys.argv[1], lambda image: augment(image=image)["image"], loader=cv2.imread)
loader = torch.utils.data.DataLoader(dataset, 4, shuffle=True, num_workers=int(sys.argv[2]))
clock.train(loader, 2, lambda batch: batch[0])
