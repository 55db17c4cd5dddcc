"""What real episodes say about policies. Every fit, of every estimator, asks here."""

from .candidate import Candidate, Forecast
from .judge import Judge
from .report import Finding, Report
from .trials import Trials
