"""What is learnt from traces. Graphs, comparisons and diagnoses share the modules here."""
