"""What each pass of the source reduction costs and earns, over the crashes of the corpus."""

import argparse
import collections

from measure import CORPUS, facts_of
from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.problems import handler_of
from triton_repro.inputs.source import classify
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.reducer.search import Search
from triton_repro.reducer.source import reduce_source

COLUMNS = "{:<30}{:>8}{:>8}{:>8}{:>9}"


def reduce(name, tallies):
    class Watched(Search):
        def observe(self, pass_name, candidate, answer, has_won):
            self.last = tallies[pass_name]
            self.last.update(tries=1, wins=int(has_won), seconds=answer.outcome.facts.cpu_seconds)

        def accept(self, program):
            """A round's further wins are accepted together, so their gain is that of `merged_wins`."""
            self.last.update(gain=self.best.tokens - program.tokens)
            super().accept(program)

    facts = facts_of(name)
    with open_context(Settings(target=parse_target(facts["target"]), triton=facts["triton"], jobs=1)) as context:
        job = open_job(classify(CORPUS / name / "kernel.py"), context)
        search = Watched(job, [job.finding.case], [reduce_source], handler_of(job.finding.failure).plan(job).rules)
        before = context.runners.probes
        search.reduce()
        search.progress.forget()
        print(COLUMNS.format(name, search.best.tokens, context.runners.probes - before, search.rounds.total(), ""))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = sorted(path.name for path in CORPUS.iterdir() if path.is_dir() and facts_of(path.name)["kind"] != "hang")
    parser.add_argument("cases", nargs="*", default=names)
    tallies = collections.defaultdict(collections.Counter)
    print(COLUMNS.format("case", "tokens", "probes", "rounds", ""))
    for name in parser.parse_args().cases:
        reduce(name, tallies)
    print("\n" + COLUMNS.format("pass", "tries", "wins", "gain", "seconds"))
    for name, tally in sorted(tallies.items(), key=lambda item: -item[1]["seconds"]):
        print(COLUMNS.format(name, tally["tries"], tally["wins"], tally["gain"], f"{tally['seconds']:.1f}"))


if __name__ == "__main__":
    main()
