"""Three plants whose physics others wrote: PYPOWER, FLORIS and EPANET. The rules, ranges and noise are
ours."""

import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import differential_evolution

from benchmarks.advice.plants import Plant
from benchmarks.advice.search import slsqp


class Grid(Plant):
    """MW lost in PYPOWER's 30-bus case, by six generator voltages, given two areas' load factors. Every load
    bus stays within 0.97 to 1.04 per unit."""

    lower, upper, caps = np.full(6, 0.98), np.full(6, 1.08), np.array([1.04, -0.97])
    conditions = np.array([[0.7, 0.7], [1.1, 1.1]])

    def __init__(self):
        from pypower import api

        case = api.ext2int(api.case30())
        self.buses, self.generators = case["bus"], case["gen"]
        self.admittance = api.makeYbus(case["baseMVA"], self.buses, case["branch"])[0].toarray()
        _, regulated, self.loads = api.bustypes(self.buses, self.generators)
        self.unknown = np.r_[regulated, self.loads, len(self.buses) + self.loads]

    def outputs(self, X, C):
        flows = np.vstack([self._power_flow(X[i : i + 500], C[i : i + 500]) for i in range(0, len(X), 500)])
        return np.c_[flows[:, 0], flows[:, 1:].max(axis=1), -flows[:, 1:].min(axis=1)]

    def least_cost(self, context):
        """With a limit for each bus, the problem has no kinks."""

        def scaled(X):
            loss, levels = np.hsplit(self._power_flow(X, np.tile(context, (len(X), 1))), [1])
            return 10 * np.hstack((loss, levels - self.caps[0], -levels - self.caps[1]))

        best = slsqp(scaled, self.rule(context[None])[0], self.lower, self.upper)
        return self.outputs(best[None], context[None])[0, 0]

    def _power_flow(self, X, C):
        """Newton's method in polar form, on all rows at once. Returns the loss, then each load bus's
        voltage."""
        at, unknown, count = self.generators[:, 0].astype(int), self.unknown, len(self.buses)
        demand = (self.buses[:, 2] + 1j * self.buses[:, 3]) * np.where(
            self.buses[:, 6] == 1, C[:, :1], C[:, 1:]
        )
        scheduled = -demand / 100
        scheduled[:, at] += self.generators[:, 1] * C.mean(axis=1, keepdims=True) / 100
        state = np.hstack((np.zeros((len(X), count)), np.ones((len(X), count))))
        state[:, count + at] = X
        for _ in range(12):
            size = state[:, count:]
            voltage = size * np.exp(1j * state[:, :count])
            flows = voltage[:, :, None] * np.conj(self.admittance * voltage[:, None])
            injected = flows.sum(axis=2)
            mismatch = np.hstack(((injected - scheduled).real, (injected - scheduled).imag))[:, unknown]
            if abs(mismatch).max() < 1e-9:
                return np.c_[100 * injected.real.sum(axis=1), size[:, self.loads]]
            own = injected[:, :, None] * np.eye(count)
            slopes = np.concatenate((1j * (own - flows), (own + flows) / size[:, None]), axis=2)
            jacobian = np.concatenate((slopes.real, slopes.imag), axis=1)[:, unknown][:, :, unknown]
            state[:, unknown] -= np.linalg.solve(jacobian, mismatch[..., None])[..., 0]
        raise ArithmeticError("The power flow did not converge.")

    def rule(self, C):
        return np.tile(0.943 + 0.08 * C.mean(axis=1, keepdims=True), 6)

    def noise(self, Y):
        return abs(Y) * [0.01, 0.001, 0.001]


class WindFarm(Plant):
    """Minus the MW of five turbines in a row in FLORIS, by four yaw angles, given wind direction and
    speed."""

    lower, upper = np.full(4, -25.0), np.full(4, 25.0)
    conditions = np.array([[262.0, 7.0], [278.0, 10.0]])

    def __init__(self):
        from floris import FlorisModel

        self.floris = FlorisModel("defaults")
        self.floris.set(layout_x=np.arange(5) * 756.0, layout_y=np.zeros(5))

    def outputs(self, X, C):
        self.floris.reset_operation()
        self.floris.set(
            wind_directions=C[:, 0],
            wind_speeds=C[:, 1],
            turbulence_intensities=np.full(len(C), 0.06),
            yaw_angles=np.pad(X, ((0, 0), (0, 1))),
        )
        self.floris.run()
        return self.floris.get_farm_power()[:, None] / -1e6

    def rule(self, C):
        skew = C[:, :1] - 270
        return np.tile(8 * np.tanh(skew / 1.5) * np.exp(-((skew / 9) ** 2)), 4)

    def least_cost(self, context):
        """The wakes can be steered to either side, so there are several basins."""
        return differential_evolution(
            lambda X: self.outputs(X.T, np.tile(context, (X.shape[1], 1)))[:, 0],
            list(zip(self.lower, self.upper, strict=True)),
            vectorized=True,
            updating="deferred",
            popsize=12,
            maxiter=30,
            tol=1e-5,
            polish=False,
            seed=0,
        ).fun


class Pumps(Plant):
    """kW in EPANET's Net3, by two pump speeds, given demand and tank level. The tanks must fill at 3,500
    gpm."""

    lower, upper, caps = np.array([0.8, 0.7]), np.array([1.2, 1.1]), np.array([-3500.0])
    conditions = np.array([[0.9, 8.0], [1.2, 20.0]])

    def __init__(self):
        import wntr

        network = wntr.network.WaterNetworkModel("Net3")
        for control in list(network.control_name_list):
            network.remove_control(control)
        network.options.time.duration = 0
        network.options.hydraulic.accuracy = 1e-7
        self.folder = tempfile.TemporaryDirectory()
        files = [str(Path(self.folder.name, name)) for name in ("net3.inp", "net3.rpt")]
        wntr.network.write_inpfile(network, files[0], units="GPM")
        self.codes, self.epanet = wntr.epanet.util.EN, wntr.epanet.toolkit.ENepanet()
        self.epanet.ENopen(*files, "")
        self.epanet.ENopenH()
        self.pumps = [self.epanet.ENgetlinkindex(name) for name in ("10", "335")]
        self.tanks = {
            self.epanet.ENgetnodeindex(name): rise for name, rise in (("1", 0), ("2", 10), ("3", 14))
        }
        junctions = map(self.epanet.ENgetnodeindex, network.junction_name_list)
        self.demands = {node: self.epanet.ENgetnodevalue(node, self.codes.BASEDEMAND) for node in junctions}

    def outputs(self, X, C):
        return np.array([self._snapshot(speeds, *context) for speeds, context in zip(X, C, strict=True)])

    def _snapshot(self, speeds, demand, level):
        epanet, codes = self.epanet, self.codes
        for node, base in self.demands.items():
            epanet.ENsetnodevalue(node, codes.BASEDEMAND, base * demand)
        for tank, rise in self.tanks.items():
            epanet.ENsetnodevalue(tank, codes.TANKLEVEL, level + rise)
        for pump, speed in zip(self.pumps, speeds, strict=True):
            epanet.ENsetlinkvalue(pump, codes.INITSTATUS, 1)
            epanet.ENsetlinkvalue(pump, codes.INITSETTING, speed)
        epanet.ENinitH(10)
        epanet.ENrunH()
        power = sum(epanet.ENgetlinkvalue(pump, codes.ENERGY) for pump in self.pumps)
        return power, -sum(epanet.ENgetnodevalue(tank, codes.DEMAND) for tank in self.tanks)

    def rule(self, C):
        return 0.92 + np.outer(C[:, 0] - 1.05, [0.4, 0.6]) + 0.004 * (C[:, 1:] - 14)

    def noise(self, Y):
        return np.c_[0.01 * Y[:, 0], np.full(len(Y), 130.0)]
