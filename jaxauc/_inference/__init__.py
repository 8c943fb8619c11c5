"""Tests, comparisons and resampling."""
