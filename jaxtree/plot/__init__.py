"""Pictures of trees, models and results. They need the `plot` extra; see docs/pictures.md.

Each function returns a matplotlib `Figure`, and leaves pyplot's state alone.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("pictures need matplotlib: pip install 'jaxtree[plot]'") from error

from jaxtree.plot.charts import gram, history, roc
from jaxtree.plot.figures import save
from jaxtree.plot.model_tables import tables
from jaxtree.plot.trees import patterns, tree

__all__ = ["gram", "history", "patterns", "roc", "save", "tables", "tree"]
