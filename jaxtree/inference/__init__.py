"""The recursion: arrays in, arrays out. It knows nothing of labels, files or fitters."""
