"""What exists: the vocabulary, the schema and the loader. Nothing here touches CUDA."""
