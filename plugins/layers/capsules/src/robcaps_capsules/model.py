"""The base of models that end in one routed class layer, scored by length."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from robcaps_capsules.dtypes import widened
from robcaps_capsules.losses import margin_loss
from robcaps_capsules.squash import squash
from robcaps_capsules.twins import twin_of
from robcaps_capsules.votes import MatrixRouting
from robcaps_core import Capsules, Model, Routing
from robcaps_core.interfaces.model import Chooser, as_logits


class CapsuleModel(Model):
    """A subclass sets `classifier` and `decoder`, and defines `encode`.

    The decoder, which may be None, is called with the class poses and the class to draw.
    """

    scores_are = "lengths"
    classifier: Routing
    decoder: nn.Module | None
    reconstruction_weight = 0.392

    def encode(self, images: Tensor) -> Capsules:
        """The children of the class layer."""
        raise NotImplementedError

    def vote_scores(self, mean_votes: Tensor) -> Tensor:
        return squash(mean_votes).norm(dim=-1)

    @property
    def has_votes(self) -> bool:  # type: ignore[override]
        return self.classifier.has_votes

    @property
    def has_decoder(self) -> bool:  # type: ignore[override]
        return self.decoder is not None

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encode(images)).presence()

    def scores_and_votes(self, images: Tensor) -> tuple[Tensor, Tensor]:
        children = self.encode(images)
        with torch.no_grad():
            routed = self.classifier(children).presence()
        return routed, self.unrouted_scores(children)

    def unrouted_scores(self, children: Capsules) -> Tensor:
        return self.vote_scores(self.classifier.mean_votes(children))

    def reconstruct(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.scores_and_reconstructions(images, lambda scores: scores.argmax(1) if labels is None else labels)[1]

    def scores_and_reconstructions(self, images: Tensor, choose: Chooser) -> tuple[Tensor, Tensor]:
        if self.decoder is None:
            raise NotImplementedError
        parents = self.classifier(self.encode(images))
        scores = parents.presence()
        return scores, self.decoder(parents.poses, choose(scores))

    def for_search(self) -> "CapsuleModel":
        if isinstance(self.classifier, MatrixRouting):
            return twin_of(self, classifier=self.classifier.for_search())
        return self

    def loss(self, images: Tensor, labels: Tensor, *, hard: bool = False) -> tuple[Tensor, Tensor]:
        parents = self.classifier(self.encode(images))
        scores = widened(parents.presence())
        if parents.activations is None:
            loss = margin_loss(scores, labels, hard=hard)
        else:
            # Activations compete, so a margin gives a class that has fallen behind no gradient to come back by.
            loss = functional.cross_entropy(as_logits(scores, "lengths"), labels)
            # Poses play no part in such a rule's scores. Untrained, their votes would mislead a vote attack.
            loss = loss + margin_loss(squash(parents.poses).norm(dim=-1), labels, hard=hard)
        if self.decoder is not None:
            drawn = widened(self.decoder(parents.poses, labels))
            loss = loss + self.reconstruction_weight * functional.mse_loss(drawn, images)
        return loss, scores
