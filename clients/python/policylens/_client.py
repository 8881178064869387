"""One client for the whole API. Each call is a function in the module of its subject."""

from policylens import (
    _check,
    _comparison,
    _diagnosis,
    _importing,
    _inference,
    _jobs,
    _models,
    _reliance,
    _rows,
    _summarizer,
    _training,
)
from policylens._connection import Connection


class Client(Connection):
    """A connection to a PolicyLens server. Threads may share it."""

    # Decisions
    explain = _inference.explain
    stream = _inference.stream
    stream_many = _inference.stream_many
    explain_episode = _inference.explain_episode
    explain_rows = _rows.explain_rows
    audit = _inference.audit
    what_if = _inference.what_if
    render_episode = _inference.render_episode
    render_episode_chunks = _inference.render_episode_chunks

    # A model over many decisions
    reliance = _reliance.reliance
    render_reliance = _reliance.render_reliance
    get_reliance = _reliance.get_reliance
    list_reliances = _reliance.list_reliances
    delete_reliance = _reliance.delete_reliance
    states_until = _reliance.states_until
    explain_row = _reliance.explain_row
    write_episode_page = _reliance.write_episode_page

    # Models
    get_model = _models.get_model
    list_models = _models.list_models
    delete_model = _models.delete_model
    download_model = _models.download_model
    upload_model = _models.upload_model
    import_policy = _importing.import_policy

    # Training
    train = _training.train
    find_concepts = _training.find_concepts
    get_concepts = _training.get_concepts
    list_concepts = _training.list_concepts
    delete_concepts = _training.delete_concepts
    save_concept_draft = _training.save_concept_draft
    resume_training = _training.resume_training
    curve = _training.curve
    upload_annotations = _training.upload_annotations
    get_annotations = _training.get_annotations
    list_annotations = _training.list_annotations
    delete_annotations = _training.delete_annotations

    # Traces and graphs
    summarize = _summarizer.summarize
    start_summary = _summarizer.start_summary
    get_summary = _summarizer.get_summary
    list_summaries = _summarizer.list_summaries
    delete_summary = _summarizer.delete_summary
    render_summary = _summarizer.render_summary
    locate = _summarizer.locate
    upload_trace = _summarizer.upload_trace
    read_columns = _summarizer.read_columns
    reread_trace = _summarizer.reread_trace
    get_trace = _summarizer.get_trace
    list_traces = _summarizer.list_traces
    delete_trace = _summarizer.delete_trace
    read_steps = _summarizer.read_steps
    rename = _summarizer.rename
    suggest_predicates = _summarizer.suggest_predicates
    check_predicates = _summarizer.check_predicates
    store_predicates = _summarizer.store_predicates
    get_predicates = _summarizer.get_predicates
    list_predicates = _summarizer.list_predicates
    delete_predicates = _summarizer.delete_predicates

    # Comparisons
    compare = _comparison.compare
    get_comparison = _comparison.get_comparison
    list_comparisons = _comparison.list_comparisons
    delete_comparison = _comparison.delete_comparison
    render_comparison = _comparison.render_comparison

    # Diagnoses
    diagnose = _diagnosis.diagnose
    start_diagnosis = _diagnosis.start_diagnosis
    get_diagnosis = _diagnosis.get_diagnosis
    list_diagnoses = _diagnosis.list_diagnoses
    delete_diagnosis = _diagnosis.delete_diagnosis
    render_diagnosis = _diagnosis.render_diagnosis

    # Checks of a deployment
    check = _check.check
    start_check = _check.start_check
    get_check = _check.get_check
    list_checks = _check.list_checks
    delete_check = _check.delete_check
    render_check = _check.render_check

    # Jobs
    get_job = _jobs.get_job
    list_jobs = _jobs.list_jobs
    watch_job = _jobs.watch_job
    wait = _jobs.wait
    cancel_job = _jobs.cancel_job
    delete_job = _jobs.delete_job
