"""The cache of a frozen backbone's outputs, and the stage that fills it."""
