"""The flow over candidates that are each one number, which is their stage-1 logit too."""

from functools import partial

import numpy as np

from h2ce.pipeline.cascade import Cascade
from h2ce.pipeline.flow import Budget, Pipeline
from h2ce.pipeline.layout import TWO_STAGES, Layout, Stage
from h2ce.pipeline.sequences import Sides, Template, Tokenized

TEMPLATE = Template((0,), (2, 2), (2,))


def tokenized(values, boosts=None):
    count = len(values)
    numbers = np.array([[[value, 1]] for value in values], np.float32).reshape(count, 1, 2)
    sides = Sides(np.full(count, 7, np.int32), np.ones(count, np.int32), numbers)
    tokens = Tokenized.uncut(TEMPLATE, np.array([5], np.int32), sides)
    return tokens._replace(boosts=np.array(boosts or [0] * count, np.float32))


def layout_with(screen, anchor=0):
    stages = tuple(Stage) if screen else TWO_STAGES
    return Layout(stages, TEMPLATE, 64, channels=1, cascade=Cascade(screen=screen), anchor=anchor)


def engines_of(screen=np.positive, stage_1=np.positive, stage_2=np.subtract, batches=None):
    def engine(stage, scorer, sequences):
        if batches is not None:
            batches.append((stage, sequences.lengths))
        return scorer(*sequences.numbers[..., 0, 0].T)

    scorers = zip(Stage, (screen, stage_1, stage_2), strict=True)
    return {stage: partial(engine, stage, scorer) for stage, scorer in scorers}


def rank_numbers(values, plan, budget=None, deadline=None, anchor=0, boosts=None, **scorers):
    layout = layout_with(plan.screen, anchor)
    pipeline = Pipeline(layout, engines_of(**scorers), budget or Budget())
    return pipeline(tokenized(values, boosts), plan, deadline)
