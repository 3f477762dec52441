"""Reading labelled images. `listing.list_source` is the way in; `layouts/` has the readers."""
