"""Point estimates: EM, MAP, and the choice among fitted models."""
