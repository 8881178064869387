"""The summarizer service: traces, predicate specs and summaries."""
