"""Model-labelled drafts for labelling tools. A new format is a file here and an entry in `folder.TOOLS`."""
