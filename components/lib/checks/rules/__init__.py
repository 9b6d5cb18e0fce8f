"""What tells a broken column from one that has moved.

A rule fires only if a summary lies well outside what any stretch of like size showed, and chance cannot explain it.
"""
