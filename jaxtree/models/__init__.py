"""Models: tables of probabilities, and what they mean."""
