"""Mixtures, in which one component gives all that is seen of a tree."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.inference.logspace import shares
from jaxtree.models.mixed import Mixed
from jaxtree.models.model import Model, model_of
from jaxtree.models.query import Query, Trees
from jaxtree.models.spec import Spec, spec_of
from jaxtree.parts.tables import namespace
from jaxtree.trees.vocabulary import Vocabulary


class Mixture(Model):
    """A mixture of models of one kind, with one component for each whole tree.

    `Mixture.of(cls, num_components)` stands wherever a model class does. Its parameters are
    `weights`, and those of `cls` with a first axis of components. Queries about states sum over
    the component, except `viterbi`, which takes the best.

    Args:
        weights: The probability of each component.
        components: Models with the same class, parts, vocabulary and number of states.
    """

    weights: Float[Array, " component"]

    def __init__(self, weights: ArrayLike, components: Sequence[Model]) -> None:
        components = list(map(model_of, components))
        if len({(model.spec, model.vocabulary) for model in components}) != 1:
            raise JaxtreeError(
                "the components of a mixture must have one class and one vocabulary, and the same "
                "parts with the same categories; fit the others with the first one's `spec`"
            )
        if len({model.num_states for model in components}) != 1:
            raise JaxtreeError("the components of a mixture must have one number of states")
        each = [model.exact_parameters() for model in components]
        stacked = jax.tree.map(lambda *values: namespace(values).stack(values), *each)
        given = stacked | {"weights": weights, "vocabulary": components[0].vocabulary}
        self._initialise(Mixture.of(components[0].spec, len(components)), (), given)

    @staticmethod
    def of(cls: type[Model] | Spec, num_components: int) -> Spec:
        """The description of mixtures of so many models.

        Args:
            cls: A model class, or what its `using` gives.
            num_components: How many to mix.

        Returns:
            A description, which stands wherever a model class does.
        """
        spec = spec_of(cls)
        if spec.components or "weights" in spec.cls.axes:
            raise JaxtreeError(f"cannot mix {cls!r}: it must be a model class, and not a mixture")
        return replace(spec, components=check_count("num_components", num_components))

    # These depend on the components, which only the instance knows.
    def has_states(self) -> bool:  # type: ignore[override]
        return self.spec.has_states()

    def from_tables(self, tables: Iterable[Any], vocabulary: Vocabulary) -> Self:  # type: ignore[override]
        return self.spec.from_tables(tables, vocabulary)

    @property
    def components(self) -> list[Model]:
        """The models that are mixed."""
        spec, stacked = self.spec.component, self.exact_parameters()
        return [
            spec(**{name: stacked[name][k] for name in spec.axes}, vocabulary=self.vocabulary)
            for k in range(len(self.weights))
        ]

    def responsibilities(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Float[Array, "trees components"]:
        """The probability that each tree came from each component: a soft clustering.

        The arguments are those of `log_prob`.
        """
        query = Query(self, trees, log_emissions, log_transitions, shared=True)
        joint = Mixed(self.spec).joint(self.log_parameters(), query.data)
        return query.per_tree(jnp.where(query.batch.tree_mask[:, None], shares(joint, axis=0).T, 0))


def _rebuild(component: type[Model], size: int, *contents: Any) -> Mixture:
    """The name under which pickles of format version 1 hold a mixture."""
    return Mixture.of(component, size).from_tables(*contents)
