"""Referring expression comprehension: from a picture and an expression to one box."""
