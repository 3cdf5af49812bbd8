"""What jaxtree raises and warns with."""


class JaxtreeError(ValueError):
    """A fault in the user's input. The message names the place and the cause."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it settled, or a sampler's diagnostics are poor."""
