"""The vote attack's model: dynamic routing on a ResNet-18's last map."""

from tests.textbook import routing
from tests.textbook.backbones import basic_stage, batch_norm, convolve


def class_votes(ours, images):
    trunk = ours.backbone
    features = batch_norm(convolve(images, trunk.conv1), trunk.bn1).relu()
    for blocks, stride in ((trunk.layer1, 1), (trunk.layer2, 2), (trunk.layer3, 2), (trunk.layer4, 2)):
        features = basic_stage(features, blocks, stride)
    poses = routing.squash(routing.flatten_capsules(batch_norm(features, ours.primary_norm), 8))
    return routing.votes(poses, routing.matrices(ours.classifier.weight, 8))


def scores(ours, images):
    return routing.dynamic_routing(class_votes(ours, images)).norm(dim=-1)


def resnet_caps(ours, images):
    """Scores and vote scores."""
    votes = class_votes(ours, images)
    return routing.dynamic_routing(votes).norm(dim=-1), routing.squash(votes.mean(1)).norm(dim=-1)
