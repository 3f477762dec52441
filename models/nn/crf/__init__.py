"""The CRF with learned potentials. `layer` is the inference, and `potentials` is what it learns."""
