"""Splitting TFLite and Circle models. The two formats differ only in their schemas."""
