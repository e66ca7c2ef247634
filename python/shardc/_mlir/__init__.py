"""Writes modules of the nn dialect as text."""
