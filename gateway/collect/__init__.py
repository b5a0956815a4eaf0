"""Asks a model questions, grades its answers, and keeps them as answer rows."""
