"""The options that say how to read trees, which every command shares."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click

import jaxtree as jt
from jaxtree.cli.destinations import Destination, refuse_overwriting
from jaxtree.cli.output import warn
from jaxtree.errors import JaxtreeError

SKIPS_SHOWN = 20
PIECE_NODES = 500_000
FORMATS = (
    "sexpr, bracket, newick, nexus, xml, html, conllu, treeminer, svmlight, inex, python, iupac, "
    "kcf, glycoct, wurcs or nodes"
)
_OPTIONS = [
    click.option("-f", "--format", help=f"{FORMATS}. By default the file's ending tells."),
    click.option(
        "-c",
        "--column",
        help="A table's column of trees, conllu's column of labels, or an svmlight tree.",
    ),
    click.option("--no-header", is_flag=True, help="Columns are given by position, from 0."),
    click.option(
        "--id-column", help="The column that names the trees, or the nodes. By default id."
    ),
    click.option("--parent-column", "parent", help="A row a node: the column of parents' ids."),
    click.option("--tree-column", "tree", help="A row a node: the column that names the trees."),
    click.option("--label-column", "label", help="A row a node: the column of labels."),
    click.option("--sheet", help="Excel: the sheet. By default the one that has the column."),
    click.option(
        "--where", multiple=True, metavar="COLUMN=VALUE", help="Keep only the trees with this cell."
    ),
    click.option(
        "--on-error",
        type=click.Choice(["raise", "skip"]),
        default="raise",
        help="Stop at a bad record, or list it and go on.",
    ),
    click.option("--encoding", help="The encoding of the text, if not UTF-8."),
    click.option("--linkages", is_flag=True, help="Glycans: put bonds in the labels."),
    click.option("--element", help="XML, HTML: make each element of this name a tree."),
    click.option("--attributes", is_flag=True, help="XML, HTML: attributes are nodes."),
    click.option("--text", is_flag=True, help="XML, HTML: runs of text are nodes."),
    click.option("--functions", is_flag=True, help="Python: make each function a tree."),
]


@dataclass(frozen=True)
class Source:
    """How to read a command's files of trees."""

    format: str | None
    column: str | None
    no_header: bool
    id_column: str | None
    parent: str | None
    tree: str | None
    label: str | None
    sheet: str | None
    where: tuple[str, ...]
    on_error: str
    encoding: str | None
    linkages: bool
    element: str | None
    attributes: bool
    text: bool
    functions: bool

    def everything(self, path: str) -> "jt.Forest":
        """The trees in a file, without `where` and without warnings."""
        return jt.read(path, **self._options())

    def read(self, path: str, *, allow_empty: bool = False) -> "jt.Forest":
        """The chosen trees in a file, after reporting those that were skipped."""
        (trees,) = self._chosen([self.everything(path)], path, allow_empty)
        return trees

    def pieces(self, path: str) -> Iterator["jt.Forest"]:
        """The trees that `read` gives, a part at a time. No part is empty."""
        pieces = jt.read_pieces(path, nodes=PIECE_NODES, **self._options())
        return filter(len, self._chosen(pieces, path, allow_empty=False))

    def files_in(self, folder: Path, *new: Path) -> list[Path]:
        """The files that are read from a folder, and that would be if it held the `new` ones."""
        from jaxtree.formats import reading, sources

        visible = [file for file in new if not file.name.startswith(".")]
        try:
            return reading.files_to_read(folder, self._format(), self.column, visible)
        except JaxtreeError:  # the endings do not tell the format
            return [*sources.files_under(folder), *visible]

    def _format(self) -> str | None:
        return self.format or ("nodes" if self.parent or self.tree or self.label else None)

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = vars(self) | {"format": self._format()}
        del options["where"]
        if options.pop("no_header"):
            if not (self.column or "").isdecimal():
                raise click.UsageError("with --no-header, --column is a position from 0")
            options["column"] = int(options["column"])
        return options

    def _chosen(
        self, pieces: Iterable["jt.Forest"], path: str, allow_empty: bool
    ) -> Iterator["jt.Forest"]:
        import numpy as np

        num_skipped = num_chosen = 0
        names: dict[str, Any] = {}
        for trees in pieces:
            skipped = trees.skipped
            for place, reason in skipped[: max(SKIPS_SHOWN - num_skipped, 0)]:
                warn(f"skipped {place}: {reason}")
            num_skipped += len(skipped)
            # A column that only some trees have, such as a comment, may be absent from a piece.
            names |= dict.fromkeys(trees.columns)
            blank = dict.fromkeys(names, np.full(len(trees), None))
            trees = replace(trees, columns=blank | dict(trees.columns))
            if self.where:
                trees = trees[matching(trees, self.where, path)]
            num_chosen += len(trees)
            yield replace(trees, skipped=skipped)
        if num_skipped > SKIPS_SHOWN:
            warn(f"skipped {num_skipped:,} records in all; `jaxtree info --skipped` lists them")
        if not num_chosen and not allow_empty:
            raise JaxtreeError(
                f"{path}: there are no trees{' that match --where' * bool(self.where)}"
            )


def reads_trees(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, gathered into its `source` argument."""

    @functools.wraps(command)
    def gathered(**arguments: Any) -> None:
        source = Source(**{field.name: arguments.pop(field.name) for field in fields(Source)})
        _check_outputs(click.get_current_context(), source)
        command(source=source, **arguments)

    # Applied first, the options are listed last in the help.
    return functools.reduce(lambda function, option: option(function), _OPTIONS[::-1], gathered)


def load(path: str) -> tuple[Any, "jt.Model"]:
    """What a model file holds, and the model in that."""
    from jaxtree.models.model import model_of

    if hasattr(loaded := jt.load(path), "get_params"):
        raise JaxtreeError(f"{path} holds a {type(loaded).__name__}; `jaxtree predict` applies it")
    return loaded, model_of(loaded)


def cells(trees: "jt.Forest", name: str, path: str) -> Any:
    """The column with this name, in any letter case."""
    from jaxtree.formats import tables

    names = list(trees.columns)
    if not (found := tables.find(names, name)):
        others = f"only {', '.join(names)}" if names else "nor any other"
        raise JaxtreeError(f"{path}: there is no column {name!r}, {others}")
    return trees.columns[names[found[0]]]


def numbers(trees: "jt.Forest", column: str, path: str) -> Any:
    """A column of finite numbers."""
    import numpy as np

    values = np.full(len(trees), np.nan)
    for tree, cell in enumerate(cells(trees, column, path)):
        with suppress(TypeError, ValueError):
            values[tree] = float(cell)
        if not np.isfinite(values[tree]):
            place = f"{path}: {trees.describe(tree)}"
            raise JaxtreeError(f"{place} has {cell!r} in {column!r}, not a number such as 1.5")
    return values


def matching(trees: "jt.Forest", conditions: Iterable[str], path: str) -> Any:
    """For each tree, whether it meets every `COLUMN=VALUE`."""
    import numpy as np

    matches = np.ones(len(trees), bool)
    for condition in conditions if len(trees) else ():
        name, equals, value = condition.partition("=")
        if not equals:
            raise click.UsageError(f"a condition is COLUMN=VALUE, not {condition!r}")
        matches &= cells(trees, name, path) == value
    return matches


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that the library's own defaults hold for the rest."""
    return {k: v for k, v in options.items() if v is not None and v is not False}


def _check_outputs(context: click.Context, source: Source) -> None:
    inputs: list[Path] = []
    outputs: list[tuple[Path, Destination]] = []
    for parameter in context.command.params:
        if value := context.params.get(parameter.name or ""):
            if isinstance(parameter.type, Destination):
                outputs.append((value, parameter.type))
            elif isinstance(parameter.type, click.Path):
                inputs.append(Path(value))
    folders = [path for path in inputs if str(path) != "-" and path.is_dir()]
    contents = (file for folder in folders for file in source.files_in(folder))
    refuse_overwriting(itertools.chain(inputs, contents), [output for output, _ in outputs])
    for output, destination in outputs:
        destination.check_ending(output)
        for folder in folders:
            real, written = (Path(os.path.realpath(path)) for path in (folder, output))
            if written.is_relative_to(real) and written in source.files_in(real, written):
                warn(f"{output} is inside {folder}, so reading that again will take it for trees")
