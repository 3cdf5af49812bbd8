"""What jaxtree keeps on disk: the model file and shards."""
