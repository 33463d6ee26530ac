"""Keeping a question's user and the shard's ads to one model."""

from collections.abc import Sequence

from msgspec.structs import replace

from mirach_node.search.questions import Asked, Question, mixture_of
from mirach_node.towers import Towers
from mirach_protocol.errors import InvalidRequest, WrongModel, shown
from mirach_protocol.replies import Explanation, Reply
from mirach_protocol.requests import without_history


def with_experts(requests: Sequence[Asked], towers: Towers) -> Sequence[Asked]:
    """Copies in which each user has been through the towers."""
    if not (paths := [each.path for request in requests for each in request.questions if each.path.user]):
        return requests
    made = towers.experts(paths)
    mixtures = {key: mixture_of(experts) for key, experts in {id(each): each for each in made}.items()}
    each_made = iter(made)

    def completed(question: Question) -> Question:
        own = next(each_made)
        return replace(
            question, mixture=mixtures[id(own)], model=own.model, without_history=own.without_history
        )

    return [
        Asked([completed(each) if each.path.user else each for each in questions], names)
        for questions, names in requests
    ]


def require_fit(request: Asked, model: str | None, dim: int, has_towers: bool) -> None:
    for question in request.questions:
        if (mixture := question.mixture) is None:
            if has_towers:
                continue
            if model is None:
                raise InvalidRequest("user: this index has no model; send the user's vectors as experts")
            raise InvalidRequest(f"user: this node does not run {model}; ask a router, or give it --model")
        if question.model not in (None, model):
            raise WrongModel(
                f"the experts are from {shown(question.model)}, and the ads from {model or 'no model'}"
            )
        if (size := mixture.rounded.shape[1]) != dim:
            raise InvalidRequest(f"experts.values: expected {dim} numbers each, got {size}")


def sign(answer: Reply | Explanation, request: Asked, model: str) -> None:
    answer.model = model
    answer.without_history = without_history(each.without_history for each in request.questions)
