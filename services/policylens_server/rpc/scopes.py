"""Which scopes allow which calls. A method with no entry needs `admin`, which allows all."""

EXPLAIN, SUMMARIZE, TRAIN, ADMIN = SCOPES = ("explain", "summarize", "train", "admin")
OPEN = "grpc.health.v1.Health/"  # the one service that needs no key

_GRANTS = {
    ("policylens.v1.InferenceService", EXPLAIN): (
        "Explain StreamExplain StreamMany BatchExplain WhatIf RenderEpisode ReadEpisode Audit "
        "Reliance RenderReliance GetRelianceReport ListRelianceReports DeleteRelianceReport"
    ),
    ("inference.GRPCInferenceService", EXPLAIN): (
        "ServerLive ServerReady ServerMetadata ModelReady ModelMetadata ModelInfer"
    ),
    ("policylens.v1.SummarizerService", SUMMARIZE): (
        "ReadColumns RereadTrace "
        "UploadTrace GetTrace ListTraces DeleteTrace ReadSteps Rename CompareTraces "
        "CreateSummary GetSummary ListSummaries DeleteSummary RenderSummary Locate "
        "CreateDiagnosis GetDiagnosis ListDiagnoses DeleteDiagnosis RenderDiagnosis "
        "CreateComparison GetComparison ListComparisons DeleteComparison RenderComparison "
        "CreateCheck GetCheck ListChecks DeleteCheck RenderCheck "
        "CreatePredicateSpec GetPredicateSpec ListPredicateSpecs DeletePredicateSpec "
        "SuggestPredicateSpec CheckPredicateSpec"
    ),
    ("policylens.v1.TrainingService", TRAIN): (
        "CreateModel FindConcepts TrainConcepts ResumeTraining RenderCurve "
        "GetConceptReport ListConceptReports DeleteConceptReport SaveConceptDraft "
        "UploadAnnotationSet GetAnnotationSet ListAnnotationSets DeleteAnnotationSet"
    ),
    ("policylens.v1.ModelService", EXPLAIN, TRAIN): "GetModel ListModels",
    ("policylens.v1.ModelService", TRAIN): "UploadModel ImportPolicy ReadStates DownloadModel",
    # The servicer then keeps each of the two to its own kind of job.
    ("policylens.v1.JobService", SUMMARIZE, TRAIN): "GetJob ListJobs WatchJob CancelJob DeleteJob",
    ("grpc.reflection.v1alpha.ServerReflection", EXPLAIN, SUMMARIZE, TRAIN): "ServerReflectionInfo",
}
_ALLOWING = {
    f"{service}/{method}": tuple(scopes)
    for (service, *scopes), methods in _GRANTS.items()
    for method in methods.split()
}


def scopes_allowing(method: str) -> tuple[str, ...]:
    return _ALLOWING.get(method, (ADMIN,))
