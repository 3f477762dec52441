"""A run's folder and history, and runs, models and the registry in MLflow, which no other package imports."""
