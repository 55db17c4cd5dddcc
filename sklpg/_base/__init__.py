"""The base of all estimators, and a base for each family: an estimator and its learner."""

from .action_noise import (
    ActionLearner,
    ActionSpaceSearch,
    AdvantageLearner,
    AdvantageSearch,
    TrustRegionLearner,
)
from .estimator import PolicySearch, all_estimators
from .local_search import WITH_FEW_RBFS, GradientLearner, LocalLearner
from .objective import Objective
from .online import OnlineActor, OnlineLearner, Traces, Transition, zero_theta
from .parameter_noise import (
    AdaptiveRadiusSearch,
    ParameterLearner,
    ParameterSpaceSearch,
    RadiusSearch,
)
from .reweighting import EpisodeReweighting, ReweightingSearch, StepReweighting
