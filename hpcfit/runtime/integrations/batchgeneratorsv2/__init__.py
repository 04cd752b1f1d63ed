"""The kernels for the spatial augmentation of batchgeneratorsv2, which nnU-Net uses."""
