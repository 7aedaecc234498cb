"""Joins the accounts of a node into one state, and answers questions about that."""
