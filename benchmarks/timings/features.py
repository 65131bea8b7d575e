"""The features and their simulated inputs. A class with a docstring is a feature, and that is its title.

Whatever is slow to import is imported inside the timed call, as a user's first call would.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

import cvxnn
from benchmarks.timings.case import CALLS, SEED, Case

CONTEXT = ["c0", "c1", "c2"]
TODAY = "--set c0=0.3 --set c1=-0.2 --set c2=0.1"


def names(count):
    return [f"x{i}" for i in range(count)]


def write_csv(header, *columns):
    rows = np.column_stack(columns)
    np.savetxt("table.csv", rows, "%.6g", ",", header=",".join(header), comments="")


def plant(rows, inputs=4):
    """Settings, conditions and a noisy cost whose best settings move with the conditions."""
    rng = np.random.default_rng(SEED)
    mix = rng.normal(size=(3, inputs))
    X, C = rng.uniform(-1, 1, (rows, inputs)), rng.uniform(-1, 1, (rows, 3))
    moved = X - 0.4 * np.tanh(C @ mix)
    y = np.cosh(1.5 * moved).mean(axis=1) + 0.3 * abs(moved.mean(axis=1)) + np.sin(2 * C[:, 0])
    return X, y + 0.02 * rng.normal(size=rows), C


def fit_plant(X, y, C, **options):
    return cvxnn.fit(X, y, C, input_names=names(X.shape[1]), context_names=CONTEXT, **options)


@cache
def plant_model(inputs=4):
    return fit_plant(*plant(5000, inputs), steps=600)


class Help(Case):
    """`cvxnn --help`."""

    command = "--help"


class Read(Case):
    """Read a CSV of 8 columns."""

    size, unit, peers, tolerance = 100_000, "rows", ("loadtxt", "pandas"), 1e-12

    def prepare(self):
        write_csv(names(8), *plant(self.n))

    def python(self):
        return lambda _: cvxnn.tables.read_table("table.csv").values.sum()

    def loadtxt(self):
        return lambda _: np.loadtxt("table.csv", delimiter=",", skiprows=1).sum()

    def pandas(self):
        import pandas

        return lambda _: pandas.read_csv("table.csv", float_precision="round_trip").to_numpy().sum()


class Write(Case):
    """Write a CSV of 8 columns."""

    size, unit, peers = 10_000, "rows", ("pandas",)

    def prepare(self):
        self.keep(rows=np.column_stack(plant(self.n)))

    def python(self):
        return lambda _: cvxnn.tables.write_table("out.csv", dict(zip(names(8), self.rows.T, strict=True)))

    def pandas(self):
        import pandas

        return lambda _: pandas.DataFrame(self.rows).to_csv("out.csv", index=False)


class _PlantLog(Case):
    def prepare(self):
        X, y, C = plant(self.n)
        self.keep(X=X, y=y, C=C)
        write_csv([*names(4), "y", *CONTEXT], X, y, C)
        plant_model().save("model")


class Fit(_PlantLog):
    """Fit."""

    size, unit = 3000, "rows"
    command = "fit table.csv --target y --inputs x0 x1 x2 x3 --context c0 c1 c2 --out fitted"

    def python(self):
        return lambda _: fit_plant(self.X, self.y, self.C)


class Predict(_PlantLog):
    """Predict."""

    size, unit, command = 20_000, "rows", "predict model table.csv --out out.csv"

    def python(self):
        model = cvxnn.load("model")
        return lambda _: model.predict(self.X, self.C).sum()


class _Solving(Case):
    size, unit = 4, "inputs"

    def prepare(self):
        plant_model(self.n).save("model")
        self.keep(C=self.conditions(CALLS))

    def conditions(self, count):
        """They drift, as in a log."""
        return 0.8 * np.sin(np.cumsum(0.2 * self.rng.normal(size=(count, 3)), axis=0))

    def problem(self):
        return cvxnn.Problem(cvxnn.load("model"), (-1, 1), within_data=False)

    def highspy(self):
        return self.peer("Highs")

    def gurobipy(self):
        return self.peer("Gurobi")

    def peer(self, name):
        from tests.reference import lp_peers

        model = cvxnn.load("model")
        lp = lp_peers.DirectLP(model, -np.ones(model.n_inputs), np.ones(model.n_inputs))
        solver, data = getattr(lp_peers, name)(lp), [lp.data(c, np.zeros(model.n_inputs)) for c in self.C]
        return lambda k: solver.solve(data[k], True)


def proven(result):
    assert result.status == "optimal", result
    return result.value


class Solve(_Solving):
    """Solve."""

    command, compiles, peers, tolerance = f"solve model {TODAY}", True, ("highspy", "gurobipy"), 1e-5

    def python(self):
        problem = self.problem()
        return lambda k: proven(problem.minimize(self.C[k]))


class Batch(_Solving):
    """Solve a batch."""

    size, unit, peers, tolerance = 100, "rows", ("highspy", "gurobipy"), 1e-5
    command = "solve model --contexts table.csv --out out.csv --threads 1"

    def prepare(self):
        plant_model().save("model")
        C = self.conditions(self.n)
        self.keep(C=C)
        write_csv(CONTEXT, C)

    def python(self):
        problem = self.problem()
        return lambda _: list(map(proven, problem.minimize_batch(self.C, threads=1)))

    def peer(self, name):
        solve = super().peer(name)
        return lambda _: list(map(solve, range(self.n)))


class Staging(Case):
    """Stage on/off machines."""

    size, unit, compiles = 3, "machines", True

    def prepare(self):
        from benchmarks.global_speed import machine

        sizes = self.rng.uniform(400, 1200, self.n)
        self.keep(sizes=sizes, shares=self.rng.uniform(0.15, 0.9, CALLS))
        for k, size in enumerate(sizes):
            machine(self.rng, k, size).save(f"machine{k}")

    def python(self):
        from benchmarks.global_speed import plant_room

        problem = plant_room([cvxnn.load(f"machine{k}") for k in range(self.n)], self.sizes)
        return lambda k: proven(problem.minimize([self.shares[k] * self.sizes.sum()]))


class Global(Case):
    """Minimise a free (32, 32) network of 4 inputs."""

    size, unit, command, compiles = 500, "rows fitted", f"solve model {TODAY}", True

    def prepare(self):
        self.keep(C=self.rng.uniform(-0.5, 0.5, (CALLS, 3)))
        fit_plant(*plant(self.n), curvature="free", steps=600).save("model")

    def python(self):
        problem = cvxnn.Problem(cvxnn.load("model"))
        return lambda k: proven(problem.minimize(self.C[k]))


class Check(_Solving):
    """Check a saved result exactly."""

    command = "check result model --exact"

    def prepare(self):
        super().prepare()
        cvxnn.save_result(self.problem().minimize([0.3, -0.2, 0.1]), "result")

    def python(self):
        result = cvxnn.load_result("result", cvxnn.load("model"))
        return lambda _: proven(cvxnn.check(result, exact=True))


class Export(_Solving):
    """Export an LP file."""

    command = f"solve model {TODAY} --export out.lp"

    def python(self):
        problem = self.problem()
        return lambda k: problem.export("out.lp", self.C[k])


class From_Torch(Case):
    """`from_torch`."""

    size, unit = 64, "units a layer"

    def python(self):
        import torch

        torch.manual_seed(SEED)
        linear, relu = torch.nn.Linear, torch.nn.ReLU()
        module = torch.nn.Sequential(linear(4, self.n), relu, linear(self.n, self.n), relu, linear(self.n, 1))
        for layer in module[2::2]:
            layer.weight.data.abs_()
        return lambda _: cvxnn.from_torch(module, 4)


class Argmin(Case):
    """Argmin layer, forward and backward."""

    size, unit, compiles, peers = 16, "items", True, ("cvxpylayers",)

    def calls(self, make_layer):
        import torch

        torch.manual_seed(SEED)
        layer = make_layer(cvxnn.nn.PICNN(4, 3, (32, 32)).double())
        context, costs = torch.randn(self.n, 3).double(), 0.1 * torch.randn(self.n, 4).double()
        return lambda _: layer(context, costs.requires_grad_()).square().sum().backward()

    def python(self):
        return self.calls(lambda network: cvxnn.nn.Argmin(network, (-1, 1), quadratic_cost=0.1))

    def cvxpylayers(self):
        from benchmarks.argmin import straightforward

        return self.calls(straightforward)


def identify(log, **options):
    power, room, outside, sun = log.T
    return cvxnn.control.fit_dynamics(
        {"power": power}, {"room": room}, {"outside": outside, "sun": sun}, curvature="concave", **options
    )


def building_log(rows):
    log = cvxnn.control.Building(SEED).log(days=rows // 48)
    return np.column_stack([log[name] for name in ("power", "room", "outside", "sun")])


@cache
def building_dynamics():
    return identify(building_log(480), form="filter")


class Identify(Case):
    """Identify dynamics."""

    size, unit = 480, "rows"
    command = (
        "identify table.csv --inputs power --outputs room --disturbances outside sun --curvature concave "
        "--out dynamics"
    )

    def prepare(self):
        log = building_log(self.n)
        self.keep(log=log)
        write_csv(["power", "room", "outside", "sun"], log)

    def python(self):
        return lambda _: identify(self.log)


class Plan(Case):
    """Plan with identified dynamics."""

    size, unit, compiles = 48, "steps", True
    command = (
        "plan dynamics --history table.csv --forecast forecast.csv --price power=price --bound power=0:6 "
        "--soft-limit room=20: --violation-cost 2"
    )

    def prepare(self):
        building_dynamics().save("dynamics")
        write_csv(["power", "room", "outside", "sun"], building_log(48))
        building, steps = cvxnn.control.Building(SEED), self.n + CALLS
        forecast = building.weather(steps) | {"price": building.prices(steps)}
        cvxnn.tables.write_table("forecast.csv", {name: one[: self.n] for name, one in forecast.items()})
        self.keep(weather=np.column_stack([forecast["outside"], forecast["sun"]]), prices=forecast["price"])

    def python(self):
        dynamics, building = cvxnn.control.load_dynamics("dynamics"), cvxnn.control.Building(SEED)
        mpc = cvxnn.control.MPC(dynamics, self.n, (0, 6), soft_limits=(20, None), violation_cost=2)
        room = [building.measure()]

        def step(k):
            ahead = slice(k, k + self.n)
            plan = mpc.step(
                measured=room[-1], disturbances=self.weather[ahead], input_cost=self.prices[ahead]
            )
            room.append(building(plan.x[0], self.weather[k]))
            return proven(plan)

        return step


class MPC(Case):
    """MPC step on a (64, 64) network."""

    size, unit, tolerance = 12, "steps", 1e-5

    @property
    def peers(self):
        return ("highspy", "gurobipy") if self.n == self.size else ("highspy",)  # the free Gurobi's limit

    def python(self):
        from benchmarks.control_speed import drive, make

        mpc, self.build_lp = make("soft", self.n, (64, 64), SEED)
        steps, self.seen = drive(mpc, CALLS, SEED), []

        def step(_):
            data, plan, _ = next(steps)
            self.seen.append(data)
            return proven(plan)

        return step

    def peer(self, name):
        from benchmarks import control_speed

        lp = self.build_lp()
        solver, data = getattr(control_speed, name)(lp), [lp.data(*step) for step in self.seen]
        return lambda k: solver.solve(*data[k % len(data)])

    highspy, gurobipy = _Solving.highspy, _Solving.gurobipy


class _Relu(Case):
    size, unit = 30, "samples"

    def prepare(self):
        from tests.landscape.brute_force import teacher

        X, y = teacher(self.n, 2, 2, 0.1, SEED)
        self.keep(X=X, y=y)
        write_csv([*names(2), "y"], X, y)
        network = {"weights": [[1, 0.5], [-0.5, 1]], "biases": [0, 0.2], "output_weights": [1, -1]}
        Path("network.json").write_text(json.dumps(network))


class Search(_Relu):
    """ReLU search, 2 inputs and 2 neurons."""

    command, compiles = "landscape solve table.csv --target y --neurons 2 --threads 1", True

    @property
    def peers(self):
        return ("gurobipy",) if self.n == self.size else ()  # the free Gurobi's limit

    def python(self):
        def search(_):
            self.optimum = proven(cvxnn.landscape.global_optimum(self.X, self.y, 2, threads=1))

        return search

    def gurobipy(self):
        from benchmarks.landscape_peers import gurobi

        return lambda _: gurobi(self.X, self.y, 2, 1.01 * self.optimum, 5)


class Verify(_Relu):
    """Verify a ReLU network."""

    command = "landscape verify table.csv --target y --network network.json --threads 1"

    def python(self):
        network = json.loads(Path("network.json").read_text())
        return lambda _: cvxnn.landscape.verify(self.X, self.y, network, threads=1)


class Cluster(Case):
    """Cluster, 8 columns and 12 centres."""

    size, unit, compiles, peers = 20_000, "rows", True, ("KMeans",)
    command = "cluster table.csv --clusters 12"

    def prepare(self):
        centers = self.rng.uniform(-4, 4, (12, 8))
        X = centers[self.rng.integers(12, size=self.n)] + 1.5 * self.rng.normal(size=(self.n, 8))
        self.keep(X=X)
        write_csv(names(8), X)

    def python(self):
        return lambda k: cvxnn.cluster.SoftKMeans(12, random_state=k).fit(self.X).objective_

    def KMeans(self):
        from sklearn.cluster import KMeans

        return lambda k: KMeans(12, random_state=k).fit(self.X).inertia_


def curved(rows):
    X = np.random.default_rng(SEED).normal(size=(rows, 4))
    X[:, 1::2] = 0.4 * X[:, 1::2] + np.sin(2 * X[:, ::2])
    return X


@cache
def density():
    return cvxnn.invertible.fit_density(curved(2000), names=names(4), steps=100)


class _Flow(Case):
    size, unit = 2000, "rows"

    def prepare(self):
        self.keep(X=curved(self.n))
        write_csv(names(4), curved(self.n))
        density().save("density")


class Flow_Fit(_Flow):
    """Fit a flow for 100 steps."""

    command, compiles = "flow fit table.csv --steps 100 --out fitted", True

    def python(self):
        return lambda _: cvxnn.invertible.fit_density(self.X, steps=100)


class Flow_Score(_Flow):
    """Score rows by a flow."""

    command = "flow score density table.csv --out out.csv"

    def python(self):
        model = cvxnn.invertible.load("density")
        return lambda _: model.log_prob(self.X).sum()


class Flow_Sample(_Flow):
    """Sample a flow."""

    command, peers = "flow sample density -n {n} --out out.csv", ("normflows",)

    def python(self):
        model = cvxnn.invertible.load("density")
        return lambda k: model.sample(self.n, k).sum()

    def normflows(self):
        import torch

        from benchmarks.invertible_peers import normflows_bare_inverse, normflows_copy

        peer = normflows_copy(cvxnn.invertible.load("density").flow.float()).eval()
        return torch.no_grad()(lambda _: normflows_bare_inverse(peer, torch.randn(self.n, 4), 1e-12).sum())


class Compare(_Solving):
    """Compare a solve with descent."""

    command = f"compare input model {TODAY}"

    def python(self):
        problem = self.problem()
        return lambda k: cvxnn.compare.control_input(problem, self.C[k])


class Demo(Case):
    """`cvxnn demo`."""

    command, compiles = "demo --out demo", True


class Demo_Control(Case):
    """`cvxnn demo control`."""

    command = "demo control --out demo"
