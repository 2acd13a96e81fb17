"""A described H100 for machines with no GPU, on which all of hilt runs but the kernels themselves."""
