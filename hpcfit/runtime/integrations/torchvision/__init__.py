"""The hooks for torchvision: its decoders, and its conversion and normalizing of tensors."""
