"""Convolutional layers and residual blocks as functions of a robcaps model's weights, in evaluation mode."""

from torch.nn import functional


def convolve(features, layer, stride=1, padded=True):
    return functional.conv2d(features, layer.weight, layer.bias, stride, layer.weight.shape[2] // 2 * padded)


def batch_norm(features, layer, dim=1):
    features = (features.movedim(dim, -1) - layer.running_mean) / (layer.running_var + layer.eps).sqrt()
    return (features * layer.weight + layer.bias).movedim(-1, dim)


def basic_stage(features, blocks, stride):
    """Blocks with a 1×1 convolution and batch norm as the shortcut where the map shrinks."""
    for block in blocks:
        branch = batch_norm(convolve(features, block.conv1, stride), block.bn1).relu()
        if stride > 1:
            features = batch_norm(convolve(features, block.downsample[0], stride), block.downsample[1])
        features, stride = (features + batch_norm(convolve(branch, block.conv2), block.bn2)).relu(), 1
    return features


def pre_activation_stages(features, network, activated=False):
    """The three stages and the last batch norm. An `activated` input skips the first batch norm and ReLU."""
    for blocks, stride in ((network.layer1, 1), (network.layer2, 2), (network.layer3, 2)):
        for block in blocks:
            branch = features if activated else batch_norm(features, block.entry[0]).relu()
            branch = convolve(batch_norm(convolve(branch, block.conv1, stride), block.bn).relu(), block.conv2)
            features = branch + (convolve(features, block.shortcut, stride) if stride > 1 else features)
            stride, activated = 1, False
    return batch_norm(features, network.bn).relu()
