"""Diagnosis: from a trace to the situations in which failed episodes part from good ones."""
