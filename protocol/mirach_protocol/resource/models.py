"""Where a model's bundle is, and which share of the requests a second one gets."""

from typing import Annotated, ClassVar

from msgspec import Meta

from mirach_protocol.limits import MAX_DIM
from mirach_protocol.resource.notation import Name, Part, Rule, Word, about


class Bundle(Part):
    path: Annotated[
        str,
        about(
            "The bundle's folder: from the top of its claim or image, or else absolute in the pods' own "
            "image. Locally, from the spec's file. Put a new bundle in a new folder.",
            min_length=1,
            max_length=1024,
        ),
    ]
    claim_name: Annotated[Name | None, about("A claim that holds it, which many hosts can read.")] = None
    image: Annotated[Word | None, about("An OCI image that holds it, mounted as an image volume.")] = None

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "claimName",
            "give claimName or image, not both",
            "!(has(self.claimName) && has(self.image))",
        ),
        Rule(
            "path",
            "must stay inside its claim or image",
            "!(has(self.claimName) || has(self.image)) || !('/' + self.path + '/').contains('/../')",
        ),
    )


_Dim = Annotated[int, Meta(ge=1, le=MAX_DIM)]


class Canary(Bundle):
    share: Annotated[int, about("Percent of the requests. 0 is a standby.", ge=0, le=100)] = 10
    dim: Annotated[_Dim | None, about("Of its vectors, if that is not the spec's.")] = None


class OwnVectors(Part):
    dim: Annotated[_Dim, about("Of the ads' own embeddings.")]


class Model(Bundle):
    canary: Annotated[
        Canary | None,
        about("A second model, served beside this one. By default from the same claim or image."),
    ] = None
    own_vectors: Annotated[
        OwnVectors | None,
        about("Also serve the ads' own embeddings, to requests with experts. For moving to or from a model."),
    ] = None

    rules = (
        *Bundle.rules,
        Rule(
            "path",
            "must be absolute, unless claimName or image says where the bundle is",
            "has(self.claimName) || has(self.image) || self.path.startsWith('/')",
        ),
        Rule(
            "canary",
            "its path must be absolute, unless claimName or image says where the bundle is",
            "!has(self.canary) || has(self.claimName) || has(self.image) || has(self.canary.claimName)"
            " || has(self.canary.image) || self.canary.path.startsWith('/')",
        ),
    )
