"""The summarizer service: traces, predicate specs, summaries, comparisons and diagnoses."""
