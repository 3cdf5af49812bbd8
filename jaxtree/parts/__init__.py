"""What a model is made of: named parameters, and the parts that turn them into evidence."""
