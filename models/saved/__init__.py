"""The files of a saved model, and the versioned JSON documents that scenelab stores."""
