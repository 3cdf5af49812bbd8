from . import figures as figures
from .charts import gram as gram
from .charts import history as history
from .charts import roc as roc
from .figures import save as save
from .model_tables import tables as tables
from .trees import patterns as patterns
from .trees import tree as tree
