"""tffu through its library, reading the named data set itself as any user's run does."""

from job import Job
from workloads import WORKLOADS

import tffu


def main(job: Job) -> None:
    workload = WORKLOADS[job.workload]
    tffu.configure()
    run = tffu.train(workload.data, rounds=job.rounds, **job.settings, **workload.tffu_options())
    summary = run.summary()
    assert summary["engine"] == job.settings["engine"]
    assert summary["train_rows"] == job.sizes().sum(), "the rivals have other rows"
    job.reply(seconds=run.history["seconds"].tolist(), accuracy=summary["test_accuracy"])


if __name__ == "__main__":
    main(Job.from_command_line())
