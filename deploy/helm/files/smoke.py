"""`helm test`: calls each service through the gateway, and deletes what it stored."""

import tempfile
from pathlib import Path

import numpy as np

import policylens

with policylens.Client() as client, tempfile.TemporaryDirectory() as folder:
    print("training: it has", len(client.list_annotations()), "annotation sets")

    with client.stream("pong") as stream:
        explanation = stream.explain(np.zeros((210, 160, 3), np.uint8))
    print("inference: it chose", explanation.action_name, "on", explanation.device)

    table = Path(folder) / "helm-test.csv"
    table.write_text("x,action\n" + "".join(f"{x % 10},{x % 10 // 5}\n" for x in range(200)))
    trace = client.upload_trace(table)
    job = client.start_summary(trace, nodes=2)
    summary = client.wait(job.name)
    print("summarizer: it found", len(client.get_summary(summary).nodes), "nodes")
    client.delete_summary(summary)
    client.delete_job(job.name)
    client.delete_trace(trace.name)
