"""Convolutional layers and residual blocks as functions of a robcaps model's weights."""

from torch.nn import functional


def convolve(features, layer, stride=1, padded=True):
    return functional.conv2d(features, layer.weight, layer.bias, stride, layer.weight.shape[2] // 2 * padded)


def batch_norm(features, layer, dim=1):
    if dim > 1:
        return batch_norm(features.flatten(0, dim - 1), layer).unflatten(0, features.shape[:dim])
    statistics = layer.running_mean, layer.running_var
    return functional.batch_norm(features, *statistics, layer.weight, layer.bias, layer.training, eps=layer.eps)


def basic_stage(features, blocks, stride):
    """Blocks with a 1×1 convolution and batch norm as the shortcut where the map shrinks."""
    for block in blocks:
        branch = batch_norm(convolve(features, block.conv1, stride), block.bn1).relu_()
        if stride > 1:
            features = batch_norm(convolve(features, block.downsample[0], stride), block.downsample[1])
        features, stride = (features + batch_norm(convolve(branch, block.conv2), block.bn2)).relu_(), 1
    return features


def padded_stages(features, network):
    """He et al.'s three CIFAR stages, whose shortcuts take every second pixel and add zero channels."""
    for blocks, stride in ((network.layer1, 1), (network.layer2, 2), (network.layer3, 2)):
        for block in blocks:
            branch = batch_norm(convolve(features, block.conv1, stride), block.bn1).relu_()
            branch = batch_norm(convolve(branch, block.conv2), block.bn2)
            if stride > 1:
                added = features.shape[1] // 2
                features = functional.pad(features[:, :, ::2, ::2], (0, 0, 0, 0, added, added))
            features, stride = branch.add_(features).relu_(), 1
    return features


def pre_activation_stages(features, network, activated=False):
    """The three stages and the last batch norm. An `activated` input skips the first batch norm and ReLU."""
    for blocks, stride in ((network.layer1, 1), (network.layer2, 2), (network.layer3, 2)):
        for block in blocks:
            branch = features if activated else batch_norm(features, block.entry[0]).relu_()
            branch = convolve(batch_norm(convolve(branch, block.conv1, stride), block.bn).relu_(), block.conv2)
            features = branch + (convolve(features, block.shortcut, stride) if stride > 1 else features)
            stride, activated = 1, False
    return batch_norm(features, network.bn).relu_()
