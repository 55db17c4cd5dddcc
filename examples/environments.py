"""Three environments in real units, each with a rule of thumb to compare a learned policy with.

Run ``python examples/environments.py`` to train NPG with its defaults on each.
"""

import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import sklpg


class Greenhouse(gym.Env):
    """Heat a greenhouse for two days, in steps of 15 minutes.

    Observation: indoor and outdoor temperature (degrees C), sunlight (W/m2), the price of power
    (EUR/kWh) and the hour of the day. Action: heater power, 0 to 20000 W. Reward (EUR): minus the
    power bill, and minus 1 EUR per degree-hour outside 16 to 26 degrees C.
    """

    def __init__(self):
        low, high = np.float32([-30, -30, 0, 0, 0]), np.float32([60, 40, 1000, 1, 24])
        self.observation_space = spaces.Box(low, high)
        self.action_space = spaces.Box(0.0, 20_000.0, shape=(1,))

    def _observe(self):
        hour = self.t / 4 % 24
        self.outdoor = self.weather + 5 * math.cos(2 * math.pi * (hour - 15) / 24)
        self.sun = self.peak_sun * max(0.0, math.cos(2 * math.pi * (hour - 12) / 24))
        self.price = 0.12 if hour < 6 or hour >= 22 else 0.45 if 17 <= hour < 21 else 0.25
        return np.float32([self.indoor, self.outdoor, self.sun, self.price, hour])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.indoor = self.np_random.uniform(14, 20)
        self.weather = self.np_random.uniform(-3, 8)
        self.peak_sun = self.np_random.uniform(50, 400)
        return self._observe(), {}

    def step(self, action):
        power = float(action[0])
        net = power + 25 * self.sun - 600 * (self.indoor - self.outdoor)  # 25 m2, 600 W/K
        self.indoor += net * 900 / 12e6  # 900 s, 12 MJ/K
        damage = max(0.0, 16 - self.indoor, self.indoor - 26)
        reward = -0.25 * (self.price * power / 1000 + damage)
        self.weather += self.np_random.normal(0, 0.1)
        self.t += 1
        return self._observe(), reward, False, self.t >= 192, {}


class Thermostat:
    """Replace the heat that is lost, and correct towards 16.2 degrees C."""

    def predict(self, obs):
        indoor, outdoor, sun, _, _ = obs
        power = 600 * (indoor - outdoor) - 25 * sun + 8000 * (16.2 - indoor)
        return np.float32([min(max(power, 0), 20_000)])


class Warehouse(gym.Env):
    """Stock one product for 120 days. An order takes three days to arrive.

    Observation: units in stock, units due in one, two and three days, and the weekday. Action:
    units to order, 0 to 60. Demand is Poisson, with a mean of 15 on weekdays and 30 at weekends;
    what is not in stock is a lost sale. Reward (EUR): 25 per unit sold, less 15 per unit ordered,
    40 per order and 0.30 per unit held overnight. There is room for 500 units.
    """

    def __init__(self):
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, 500, shape=(1,), dtype=np.int64),
            due=spaces.Box(0, 60, shape=(3,), dtype=np.int64),
            weekday=spaces.Discrete(7),
        )
        self.action_space = spaces.Discrete(61)

    def _observe(self):
        stock, due = np.array([self.stock]), np.array(self.due)
        return {"stock": stock, "due": due, "weekday": self.day % 7}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.due = 0, [0, 0, 0]
        self.stock = int(self.np_random.integers(40, 100))
        return self._observe(), {}

    def step(self, action):
        order = int(action)
        sold = min(self.stock, self.np_random.poisson(30 if self.day % 7 >= 5 else 15))
        self.stock -= sold
        reward = 25 * sold - 15 * order - 40 * (order > 0) - 0.3 * self.stock
        self.stock = min(500, self.stock + self.due[0])
        self.due = [*self.due[1:], order]
        self.day += 1
        return self._observe(), reward, False, self.day >= 120, {}


class ReorderPoint:
    """Order 60 units whenever stock and outstanding orders together fall below 100."""

    def predict(self, obs):
        return 60 if obs["stock"][0] + obs["due"].sum() < 100 else 0


class Bioreactor(gym.Env):
    """Feed a batch of yeast for 30 hours, in steps of 15 minutes.

    Observation: biomass and glucose (g/L), volume (L) and time (h). Action: the flow of a 500 g/L
    glucose feed, 0 to 100 L/h. Glucose in excess slows growth and is wasted as ethanol. Reward
    (EUR): minus 0.25 per litre fed, and 20 per kg of biomass at the harvest, which comes after 30
    hours or once the 2000 L vessel is full.
    """

    def __init__(self):
        self.observation_space = spaces.Box(0.0, np.float32([200, 500, 2100, 30]))
        self.action_space = spaces.Box(0.0, 100.0, shape=(1,))

    def _observe(self):
        biomass, glucose = self.cells / self.volume, self.sugar / self.volume
        return np.float32([biomass, glucose, self.volume, self.t / 4])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.volume = 0, 1000.0
        self.cells, self.sugar = self.np_random.uniform(800, 1200), 2000.0  # g
        self.max_rate = self.np_random.uniform(0.27, 0.33)  # 1/h
        return self._observe(), {}

    def step(self, action):
        litres = 0.25 * float(action[0])
        for _ in range(5):
            self.volume += litres / 5
            self.sugar += 500 * litres / 5
            glucose = self.sugar / self.volume
            rate = self.max_rate * glucose / (0.5 + glucose + glucose**2 / 30)  # Haldane
            cells_per_gram = 0.5 - 0.35 * glucose / (glucose + 20)
            eaten = min(self.sugar, 0.05 * rate * self.cells / cells_per_gram)
            self.sugar -= eaten
            self.cells += cells_per_gram * eaten
        self.t += 1
        harvest = self.t >= 120 or self.volume >= 2000
        reward = -0.25 * litres + (0.02 * self.cells if harvest else 0.0)
        return self._observe(), reward, harvest, False, {}


class ExponentialFeed:
    """Feed what the cells need to grow by 0.2 per hour, at a yield of 0.48 g/g."""

    def predict(self, obs):
        biomass, _, volume, _ = obs
        return np.float32([min(100, 0.2 * biomass * volume / (0.48 * 500))])


PROBLEMS = [(Greenhouse, Thermostat), (Warehouse, ReorderPoint), (Bioreactor, ExponentialFeed)]

if __name__ == "__main__":
    for env, rule in PROBLEMS:
        learned = sklpg.evaluate(sklpg.NPG(random_state=0).fit(env), env).mean
        baseline = sklpg.evaluate(rule(), env).mean
        print(f"{env.__name__:<10}  NPG {learned:8.1f} EUR  rule of thumb {baseline:8.1f} EUR")
