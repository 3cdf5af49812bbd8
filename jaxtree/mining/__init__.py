"""Recurring fragments of trees."""
