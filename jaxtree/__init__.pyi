from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import JaxtreeError as JaxtreeError
from .trees.forest import Forest as Forest
from .trees.forest import concatenate as concatenate
from .trees.vocabulary import Vocabulary as Vocabulary
