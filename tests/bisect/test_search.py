import random
import runpy
import statistics
from pathlib import Path

import pytest

from triton_repro.bisect.search import PATIENCE, Graph, Side, rounds_left


def line(length):
    return Graph({str(number): [str(number - 1)] for number in range(1, length + 1)})


def search(graph, truth, width=1, cheap=()):
    answers = {}
    while points := graph.choose(answers, width, cheap):
        assert len(set(points)) == len(points) <= width and not answers.keys() & points
        answers |= {point: truth(point) for point in points}
    return graph.suspects(answers), answers


def random_history(chance):
    """Parents and ancestors by commit. The last commit has all the others behind it."""
    parents = {}
    tips = ["0"]
    for number in range(1, chance.randint(2, 80)):
        chosen = {chance.choice([*tips, chance.choice(["0", *parents])]), *chance.sample(tips, chance.random() < 0.2)}
        parents[str(number)] = sorted(chosen)
        tips = [*(tip for tip in tips if tip not in chosen), str(number)]
    parents["end"] = tips
    ancestors = {"0": {"0"}}
    for commit, its_parents in parents.items():
        ancestors[commit] = {commit}.union(*(ancestors[parent] for parent in its_parents))
    return parents, ancestors


@pytest.mark.parametrize("width", [1, 3])
def test_the_range_always_holds_the_true_culprit(width):
    for seed in range(300):
        chance = random.Random(seed)
        parents, ancestors = random_history(chance)
        culprit = chance.choice(list(parents))
        share = chance.choice([0, 0.1, 0.5, 0.9])
        broken = {commit for commit in parents if commit != "end" and chance.random() < share}
        sides = {commit: Side.NEW if culprit in ancestors[commit] else Side.OLD for commit in parents}
        sides |= {commit: Side.UNKNOWN for commit in parents if commit in broken}
        cheap = chance.sample(list(parents), chance.randint(0, 2))

        suspects, _ = search(Graph(parents), sides.get, width, cheap)

        assert culprit in suspects, seed
        if not broken.intersection([culprit, *parents[culprit]]) and len(broken) < PATIENCE:
            assert suspects == [culprit], seed


@pytest.mark.parametrize("width", [1, 3])
def test_where_outcomes_come_and_go_it_names_a_real_change(width):
    for seed in range(200):
        chance = random.Random(seed)
        sides = [Side.OLD, *chance.choices(list(Side), [3, 3, 1], k=38), Side.NEW]
        suspects, _ = search(line(39), lambda point, sides=sides: sides[int(point)], width)
        first = int(suspects[0])
        last = int(suspects[-1])
        assert sides[first - 1 : last + 1] == [Side.OLD, *[Side.UNKNOWN] * (last - first), Side.NEW], seed


def test_k_points_split_the_range_in_equal_parts():
    assert [line(120).choose({}, count) for count in (1, 3)] == [["60"], ["30", "60", "90"]]
    assert list(map(int, line(120).choose({}, 2))) == pytest.approx([40, 80], abs=2)


def test_a_point_at_hand_comes_before_the_middle():
    assert line(100).choose({}, cheap={"7", "45", "100"}) == ["45"]


def test_it_jumps_away_from_a_commit_that_cannot_be_tested():
    [point] = line(100).choose({"50": Side.UNKNOWN})
    assert abs(int(point) - 50) >= 10


def test_a_long_broken_stretch_is_outlined_without_testing_all_of_it():
    def truth(point):
        if int(point) < 100:
            return Side.OLD
        return Side.UNKNOWN if int(point) < 300 else Side.NEW

    suspects, answers = search(line(500), truth)
    assert (suspects[0], suspects[-1]) == ("100", "300")
    assert len(answers) <= 30


def test_rounds_left():
    assert [rounds_left(1, 1), rounds_left(2, 1), rounds_left(500, 1), rounds_left(500, 3)] == [0, 1, 9, 5]


@pytest.mark.heavy
def test_simulated_histories_take_few_builds_and_three_workers_far_fewer_rounds():
    simulate = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "bisect_builds.py"))["simulate"]
    alone, three = ([simulate(seed, workers) for seed in range(100)] for workers in (1, 3))
    assert statistics.median(cost.builds for cost in alone) <= 15
    assert sum(cost.rounds for cost in three) <= 0.6 * sum(cost.rounds for cost in alone)


def test_a_warm_point_wins_only_near_the_middle():
    graph = Graph({str(number): [str(number - 1)] for number in range(1, 101)})
    assert graph.choose({}, warm={"42"}) == ["42"]
    assert graph.choose({}, warm={"20"}) == ["50"]


@pytest.mark.parametrize("culprit", [1, 20, 31, 400])
def test_wheels_are_halved_by_their_number_however_unevenly_they_lie(culprit):
    graph = Graph({str(number): [str(number - 1)] for number in range(1, 501)})
    wheels = {str(number) for number in [*range(1, 28), 60, 120, 250, 490]}
    answers = {}
    while points := graph.choose(answers, among=wheels):
        answers |= {point: Side.NEW if int(point) >= culprit else Side.OLD for point in points}
    assert answers.keys() <= wheels
    assert len(answers) == 5
    assert str(culprit) in graph.suspects(answers)
