"""CSV, TSV and Excel files, with a tree or a node in each row."""

from jaxtree.formats.tables.table import ENDINGS, SEPARATORS, Table, distinct, find

__all__ = ["ENDINGS", "SEPARATORS", "Table", "distinct", "find"]
