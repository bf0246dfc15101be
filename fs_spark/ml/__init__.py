"""Adapters for Spark ML (`spark`), scikit-learn (`sklearn`) and MLflow (`mlflow`). They contain no algorithms."""
