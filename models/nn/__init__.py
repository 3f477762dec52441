"""The network and its layers: backbone, DAG-RNN, decoder and CRF. `network` puts them together."""
