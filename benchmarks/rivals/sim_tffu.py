"""tffu through its library, reading the named data set itself as any user's run does."""

from job import Job
from workloads import WORKLOADS

import tffu


def main(job: Job) -> None:
    workload = WORKLOADS[job.workload]
    tffu.configure()
    # The history's seconds leave evaluation out.
    options = workload.tffu_options() | job.settings | {"rounds": job.rounds, "eval_every": job.scored_round}
    run = tffu.train(workload.data, **options)
    summary = run.summary()
    assert summary["engine"] == job.settings["engine"]
    assert summary["train_rows"] == job.sizes().sum(), "the rivals have other rows"
    history = run.history.set_index("round")
    job.reply(seconds=history["seconds"].tolist(), accuracy=history["test_accuracy"][job.scored_round])


if __name__ == "__main__":
    main(Job.from_command_line())
