"""scikit-learn estimators for trees. They need the `sklearn` extra; see docs/classifiers.md."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError("the estimators need scikit-learn: pip install 'jaxtree[sklearn]'") from error

from jaxtree.sklearn.kernel_classifier import KernelClassifier
from jaxtree.sklearn.kernel_regressor import KernelRegressor
from jaxtree.sklearn.markov_classifier import MarkovClassifier
from jaxtree.sklearn.vectorizer import SubpathVectorizer

__all__ = ["KernelClassifier", "KernelRegressor", "MarkovClassifier", "SubpathVectorizer"]
