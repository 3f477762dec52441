"""Decoded photos and label maps: their bands, their bit depths and the size of their pixels."""
