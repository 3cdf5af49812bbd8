"""One fitting task: the model to be, the trees and the prior; and the E-step that joins them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.files import Location
from jaxtree.fitting.data import InMemory, InShards, Source, Weights
from jaxtree.fitting.progress import Progress
from jaxtree.fitting.template import Fittable, Frozen, Template, make_template
from jaxtree.models.data import Data, Extra
from jaxtree.models.family import Mass, own
from jaxtree.models.model import Model
from jaxtree.models.priors import Summaries, has_default_priors, resolve_priors, summarise
from jaxtree.models.query import Query, Trees
from jaxtree.packing.batch import Batch
from jaxtree.parts.part import Arrays, Part
from jaxtree.parts.priors import Prior, is_flat
from jaxtree.parts.tables import Log, log_of
from jaxtree.parts.unconstrained import constrain, coordinate_shape
from jaxtree.storage.shards import Shards
from jaxtree.trees.forest import Forest, as_forest

MAX_FITTED_ENTRIES = 2**26

Point = dict[str, np.ndarray]
"""Where a fit stands: each fitted table, and each continuous parameter's coordinates."""


class Expectation(NamedTuple):
    """The result of an E-step."""

    log_likelihood: float
    statistics: Arrays
    """The counts of each fitted table, and the statistics of the conjugate parts."""
    mass: Callable[[Data, Weights], Mass]
    """That of a batch, for the parts that no statistics sum up."""


class Problem:
    """What all the fitters share.

    Attributes:
        size: The weighted number of nodes.
        concentration: The prior of each fitted table; 1 outside its support.
        priors: That of each fitted continuous parameter.
        is_flat: Whether those priors only set the coordinates, for maximum likelihood.
        conjugate: The parts whose continuous parameters have closed-form updates.
        stepped: The other parts that have continuous parameters to fit.
    """

    def __init__(
        self,
        template: Template,
        source: Source,
        extra: Extra,
        prior: Prior,
        seed: int,
        for_mode: bool,
        summaries: Summaries | None = None,
    ) -> None:
        self.template, self.source, self.extra, self.seed = template, source, extra, seed
        self.spec, self.family, self.support = template.spec, template.spec.family, template.support
        self.is_flat, self._prior = for_mode and is_flat(prior), (prior, seed, for_mode)
        self.summaries = summaries or self._summarise()
        self.size = float(self.summaries.labels.sum())
        names = [*self.support, *template.continuous]
        priors = resolve_priors(template, prior, names, self.summaries, template.given, for_mode)
        self.priors = {name: priors[name] for name in template.continuous}
        self.concentration = {k: self._concentration(k, priors[k], for_mode) for k in self.support}
        parts = zip(self.spec.parts, self.summaries.parts, strict=True)
        self.conjugate: tuple[Part, ...] = tuple(
            part
            for part, summary in parts
            if part.is_conjugate(summary)
            and has_default_priors(part, prior)
            and len(own(part, self.priors)) == len(part.axes())
        )
        with_priors = (part for part in self.spec.parts if own(part, self.priors))
        self.stepped = tuple(part for part in with_priors if part not in self.conjugate)
        self.device_priors = jax.device_put(self.priors)

    @classmethod
    def of(
        cls,
        model: Fittable,
        trees: Trees,
        num_states: int | None,
        vocabulary: Iterable[str] | None,
        prior: Prior,
        weights: ArrayLike | None,
        frozen: Frozen,
        seed: int,
        extra: Extra,
        *,
        for_mode: bool,
    ) -> "Problem":
        """From a fitter's arguments, which `fit_em` documents."""
        if isinstance(trees, Batch):
            weights = _without_padding(weights, trees.tree_mask)
            extra = Extra(*(_without_padding(each, trees.node_mask) for each in extra))
            vocabulary = trees.vocabulary if vocabulary is None else vocabulary
            trees = trees.unpack()
        given = trees if isinstance(trees, Shards) else as_forest(trees)
        template = make_template(model, given, num_states, vocabulary, frozen, not is_flat(prior))
        if not template.spec.observed and extra.is_empty:
            raise JaxtreeError(
                "there is nothing to fit: the model sees no labels, and has no observations "
                "and no log_emissions"
            )
        source: Any = InShards if isinstance(given, Shards) else InMemory
        data = source(template, given, weights, extra)
        return cls(template, data, extra, prior, check_count("seed", seed, 0), for_mode)

    def varied(self, template: Template, source: Source) -> "Problem":
        """With another size of model, or on a sample of the trees. The priors keep their scale."""
        varied = Problem(template, source, self.extra, *self._prior, self.summaries)
        if source is not self.source:
            varied.size = float(source.weights @ varied.in_memory().trees.sizes)
        return varied

    def in_memory(self) -> InMemory:
        """The trees, for a fitter that cannot stream them."""
        if not isinstance(self.source, InMemory):
            raise JaxtreeError("only fit_em and fit_vb take Shards; give this fitter a Forest")
        return self.source

    def progress(
        self, name: str, progress: bool | None, checkpoint: Location | None, *options: Any
    ) -> Progress:
        """The loop for a fitter that iterates, with these further `options`."""
        if (entries := sum(map(np.size, self.support.values()))) > MAX_FITTED_ENTRIES:
            raise JaxtreeError(
                f"{name} would fit {entries:,} table entries, past its limit of "
                f"{MAX_FITTED_ENTRIES:,}; use fewer states, or merge rare labels"
            )
        fingerprint, template = hashlib.sha256(), self.template
        if checkpoint is not None:
            kind = self.spec.__name__, template.vocabulary, jax.enable_x64.value
            facts = name, *options, *kind, self.seed, template.has_start, list(self.support)
            fingerprint.update(ascii(facts).encode())
            others = {k: v for k, v in template.given.items() if k not in template.tables}
            continuous = jax.tree.leaves([others, self.priors, self.is_flat if self.priors else ()])
            tables = *template.tables.values(), *self.concentration.values()
            for array in (*tables, self.source.weights, *self.source.identity(), *continuous):
                fingerprint.update(np.asarray(array).tobytes())
        return Progress(name, progress, checkpoint, fingerprint.hexdigest())

    def parameters(self, log_tables: Mapping[str, Any], point: Point) -> tuple[Log, float]:
        """All the parameters, and the log prior of the continuous ones, which `point` places."""
        log = self.template.frozen_log | dict(log_tables)
        if not self.priors:
            return log, 0.0
        values, log_prior = constrain(self.device_priors, {k: point[k] for k in self.priors})
        return log | jax.device_get(values), 0.0 if self.is_flat else float(log_prior)

    def origin(self) -> Point:
        """Zeros, in the shape of each continuous parameter's coordinates."""
        shapes = self.template.shapes
        return {k: np.zeros(coordinate_shape(prior, shapes[k])) for k, prior in self.priors.items()}

    def log_at(self, point: Point) -> Log:
        return self.parameters({name: log_of(point[name]) for name in self.support}, point)[0]

    def expect(self, log: Log) -> Expectation:
        """The E-step."""
        kept: dict[int, Mass] = {}

        def summand(data: Data, weights: Weights) -> tuple[Any, Log]:
            scores, mass = self.family.count(log, data, weights)
            if self.stepped and isinstance(self.source, InMemory):
                kept[id(data)] = mass
            # In float64, so that small gains show.
            total = np.where(weights > 0, np.asarray(scores), 0) @ weights
            return total, self.statistics(log, data, mass)

        def mass(data: Data, weights: Weights) -> Mass:
            return kept.get(id(data)) or self.family.count(log, data, weights)[1]

        total, statistics = self.source.sum(summand, (0.0, self.statistics_like()), log)
        return Expectation(float(total), statistics, mass)

    def statistics(self, log: Log, data: Data, mass: Mass, key: Any = None) -> Log:
        found = self.family.statistics(log, data.rows, mass, self.conjugate, key)
        return {name: values for name, values in found.items() if name not in self.template.frozen}

    def statistics_like(self) -> Arrays:
        shapes = self.template.shapes
        names = [part.prefix + name for part in self.conjugate for name in part.axes()]
        return self.support | {name: np.broadcast_to(0, (*shapes[name], 2)) for name in names}

    def model(self, point: Point) -> Model:
        log = self.parameters({}, point)[0]
        return self.template.model(
            {k: point[k] for k in self.support} | {k: log[k] for k in self.priors}
        )

    def refuse_impossible(self, point: Point) -> None:
        """Name a tree that the model at this point rules out, if there is one."""
        if np.isfinite(self.expect(self.log_at(point)).log_likelihood):
            return
        trees = self.source.trees
        scores = np.asarray(self.model(point).log_prob(trees, **self.extra._asdict()))
        tree = int(np.argmax(~(scores > -np.inf) & (self.source.weights > 0)))
        name = trees.describe(tree) if isinstance(trees, Forest) else f"tree {tree}"
        raise JaxtreeError(
            f"{name} is impossible under the starting model, whose zeros stay zero; "
            "remove the tree, or the zeros that forbid it"
        )

    def _summarise(self) -> Summaries:
        def summand(data: Data, weights: Weights) -> Summaries:
            return summarise(self.template, data, weights)

        like: Any = None
        if isinstance(trees := self.source.trees, Shards):
            one = Query(self.template, next(iter(trees))[:1])
            like = summand(one.data, np.asarray(one.weights()))
        return self.source.sum(summand, like, self.source.weights)

    def _concentration(self, name: str, values: np.ndarray, for_mode: bool) -> np.ndarray:
        support = self.support[name]
        values = np.where(support, values, 1) if name in self.template.given else values
        if for_mode and values.min() < 1:
            raise JaxtreeError(
                f"the prior for {name} is {values.min():g}, but below 1 the posterior "
                "density has no maximum; use at least 1, or fit_vb or a sampler"
            )
        return np.broadcast_to(values, support.shape)


def _without_padding(values: Any, mask: Any) -> Any:
    is_padded = np.shape(values)[:1] == mask.shape
    return np.asarray(values)[np.asarray(mask)] if is_padded else values
