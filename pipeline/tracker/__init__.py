"""Runs, models and the registry in MLflow. No other package of the pipeline imports MLflow."""
