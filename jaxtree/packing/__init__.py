"""From a forest to padded arrays: sibling groups, sharing, schedules and `Batch`."""
