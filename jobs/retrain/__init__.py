"""A registered model's life: retrainings, changes by hand, and the record that monitors read."""
